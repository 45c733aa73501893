"""What a section of the report is made from, and what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass

from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.tally import short_name
from cfx_runtime.auditing.collecting.thumbnails import UNTOUCHED, Picture
from cfx_runtime.auditing.report.filters import Filters
from cfx_runtime.auditing.report.gallery import Gallery
from cfx_runtime.auditing.report.markup import Content, Markup, tag
from cfx_runtime.auditing.schema import Audit
from cfx_runtime.auditing.wording import percent


@dataclass(frozen=True)
class Section:
    """Its title also names it in the page's contents."""

    anchor: str
    title: str
    content: Content


@dataclass(frozen=True)
class Sources:
    audit: Audit
    model: AuditedModel
    gallery: Gallery
    filters: Filters

    def name_of(self, file: str) -> str:
        return short_name(file, self.audit["folder"])

    def figure(
        self, pictures: Sequence[Picture], caption: Content, file: str = "", last: Content = None
    ) -> Markup:
        """Pictures side by side, which a click enlarges. Each has its caption, and alt text."""
        name = self.name_of(file)
        is_evident = [x.caption for x in pictures] == [UNTOUCHED]
        panels = [
            tag(
                "span",
                _image(x, f"{x.caption}: {name}" if name else x.caption),
                None if is_evident else tag("small", x.caption, aria_hidden="true"),
            )
            for x in pictures
        ]
        return tag(
            "figure",
            tag("button.pictures", panels, type="button", title="Enlarge") if panels else None,
            tag("figcaption", caption, tag("small.file", name) if name else None, last),
            style=f"--pictures:{max(1, len(panels))}",
        )


def _image(picture: Picture, alt: str) -> Markup:
    """It holds its place before it loads, or the page would move under a link's target."""
    width, height = picture.size
    return tag("img", src=picture.url, alt=alt, width=width, height=height, loading="lazy")


def sheet(figures: Sequence[Markup], in_view: int | None = None) -> Content:
    """A grid of figures. Those past `in_view` open on request."""
    first, rest = figures[:in_view], figures[in_view or len(figures) :]
    return [tag("div.sheet", first) if first else None, folded(len(rest), tag("div.sheet", rest))]


def table(heads: Sequence[str], rows: Sequence[Sequence[Content]]) -> Markup:
    head = tag("thead", tag("tr", [tag("th", text, scope="col") for text in heads]))
    body = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    return tag("table", head, tag("tbody", body))


def bar(share: float, interval: Sequence[float]) -> Markup:
    """A share in a table's last column, with its 95% interval."""
    low, high = interval
    words = f"95% interval: {percent(low)} to {percent(high)}"
    line = tag("i", style=f"left:{low:.1%};width:{high - low:.1%}")
    drawn = tag(
        "span.bar", tag("b", style=f"width:{share:.1%}"), line, role="img", aria_label=words
    )
    figures = f"{percent(share)} ", tag("small", f"({low * 100:.0f}\N{EN DASH}{high:.0%})")
    return tag("span.rate", drawn, tag("span", figures), title=words)


def warning(text: str) -> Markup:
    return tag("p.warning", tag("b", "Warning: "), f"{text}.")


def folded(count: int, content: Content) -> Markup | None:
    return tag("details", tag("summary", f"Show {count:,} more"), content) if count else None


def left_to_json(count: int) -> Markup | None:
    return tag("p.faint", f"audit.json has {count:,} more.") if count else None
