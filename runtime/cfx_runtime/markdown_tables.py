"""Rows of figures as a Markdown table that also lines up in a terminal."""

from collections.abc import Mapping, Sequence

Cell = str | float | None


def markdown_table(rows: Sequence[Mapping[str, Cell]]) -> str:
    header = list(dict.fromkeys(name for row in rows for name in row))
    lines = [header, *([cell_text(row.get(name)) for name in header] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def cell_text(value: Cell) -> str:
    if value is None:
        return "-"
    if isinstance(value, str):
        return " ".join(value.split()).replace("|", r"\|")
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
