"""`cfx audit`."""

import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import click

from cfx_runtime.auditing import overview, wording
from cfx_runtime.auditing.schema import AUDIT_FILE, Audit
from cfx_runtime.commands.label_flags import label_flags
from cfx_runtime.commands.terminal import Command, device_option, note
from cfx_runtime.explainer import load

_MOST_PRINTED = 5


@click.command(cls=Command)
@click.argument("path", metavar="BUNDLE", type=Path)
@click.argument("data", type=Path)
@click.option("--out", type=Path, required=True, help="A new or empty folder, or an earlier audit.")
@click.option(
    "--baseline",
    type=Path,
    metavar="AUDIT_JSON",
    help="An earlier audit. Exit with 1 if an accuracy fell, there is a new finding in words, a "
    "dependence on the whole picture grew, or there is too little to compare. A new pattern is "
    "only listed.",
)
@click.option(
    "--train",
    type=Path,
    metavar="DATA",
    help="The training images, for leaks and each error's nearest. By default, those of DATA or "
    "those in a train beside it.",
)
@click.option(
    "--cue",
    "cues",
    type=Path,
    multiple=True,
    metavar="PNG",
    help="A suspect of your own, such as a logo, to paste into the images. May be repeated.",
)
@click.option(
    "--group-by",
    multiple=True,
    metavar="COLUMN",
    help="A column of the table of labels, such as a site or a camera, to give the accuracy by. "
    "May be repeated.",
)
@click.option(
    "--leave-out",
    multiple=True,
    metavar="LABEL_OR_CAUSE",
    help="A label not to score, or a cause of skipping to accept, such as unreadable. Otherwise, "
    "exit with 1 if a whole class or over a tenth of the images is skipped. May be repeated.",
)
@label_flags
@device_option
@click.option("--threads", type=int, help="CPU threads. By default, the cores available.")
def audit(
    path: Path,
    data: Path,
    out: Path,
    baseline: Path | None,
    train: Path | None,
    cues: tuple[Path, ...],
    group_by: tuple[str, ...],
    leave_out: tuple[str, ...],
    device: str,
    threads: int | None,
    **labelling: Any,
) -> None:
    """Say why the model gets these images wrong, in a report.

    DATA is class folders, a table of labels, or the output of cfx ray.
    """
    # Here, so that the other commands start without the report's templates.
    from cfx_runtime.auditing import auditor
    from cfx_runtime.auditing.report.page import REPORT_FILE

    explainer = load(path, device, threads)
    found = cast(
        Audit,
        auditor.audit(
            explainer,
            data,
            out,
            baseline,
            train=train,
            cues=cues,
            group_by=group_by,
            leave_out=leave_out,
            **labelling,
        ),
    )
    _note_the_files(found)
    click.echo("\n\n".join(_paragraphs(found)))
    note(f"wrote {out / REPORT_FILE} and {out / AUDIT_FILE}")
    is_worse = found["baseline"] is not None and not found["baseline"]["passed"]
    sys.exit(1 if is_worse or found["too_much_left_out"] else 0)


def _note_the_files(found: Audit) -> None:
    printed = Counter[str]()
    for row in found["skipped"]:
        printed[row["cause"]] += 1
        if row["label"] is None and printed[row["cause"]] <= _MOST_PRINTED:
            note(f"Warning: left out: {row['error']}")
    for text in found["notes"]:
        if text not in found["not_tested"]:
            note(f"Note: {text}")


def _paragraphs(found: Audit) -> Iterator[str]:
    """What decides the exit status comes last, where the reader of a CI log looks."""
    yield wording.summary(found)
    main, *others = overview.points(found)
    yield "\n".join(["What matters most", f"  {main.problem}", *_details(main)])
    if others:
        lines = ["Also worth knowing"]
        for point in others:
            lines += [f"- {point.problem}", *_details(point)]
        yield "\n".join(lines)
    yield "\n".join(["What was not tested", *(f"- {x}" for x in overview.not_tested(found))])
    compared = found["baseline"]
    if compared:
        yield "\n".join([wording.gate_sentence(compared), *wording.gate_details(compared)])
    if found["too_much_left_out"]:
        yield f"{found['too_much_left_out']}."


def _details(point: overview.Point) -> list[str]:
    lines = [f"  {line}" for line in (*point.size, f"What to do: {point.next_step}")]
    return [*lines, *textwrap.indent(point.code, " " * 6).splitlines()]
