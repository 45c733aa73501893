"""`python -m reproduce.patterns`: what an audit's patterns find, what they do not, and the cost."""

import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import click
import numpy as np

import cfx_export
import cfx_runtime as cfx
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.cases import read_cases
from cfx_runtime.auditing.collecting.observing import Observation, observe
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.findings.pixel_tests import HOSTS, Prover
from cfx_runtime.auditing.findings.trials import Turned, beats_its_control, judged, mends
from cfx_runtime.commands.terminal import Command
from cfx_runtime.datasets.labels import Labelling
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.views import Box
from cfx_runtime.markdown_tables import Cell, markdown_table
from cfx_runtime.patches.patterns import Crop
from cfx_runtime.patches.windows import elsewhere, window_of
from reproduce.page import runs_option
from reproduce.small_cues import CUES, fine_tune, plant

_CROPS, _BATCHES_OF_CROPS, _ERASURES, _TRIALS = HOSTS // 2, 6, 4, 1000


@click.group()
def main() -> None:
    """Each command prints a table of docs/results.md."""


@main.command(cls=Command)
@click.argument("data", type=Path)
@click.argument("names", nargs=-1, type=click.Choice([*CUES]))
@runs_option
def cues(data: Path, names: tuple[str, ...], runs: Path) -> None:
    """Draw each cue on a data set under DATA, fine-tune on it, and audit."""
    rows = []
    for name in names or CUES:
        if not (model := (folder := runs / name) / "model.toml").exists():
            plant(CUES[name].on, data / CUES[name].data, CUES[name].label, folder)
            fine_tune(folder)
        cfx_export.build(folder, bundle := runs / f"{name}.bundle", model)
        found = cfx.audit(explainer := cfx.load(bundle), folder, runs / f"{name}.audit")
        rows.append({"cue": name} | scored(found, explainer, folder, CUES[name].label))
        click.echo(rows[-1], err=True)
    click.echo(markdown_table(rows))


def scored(
    found: dict[str, Any], explainer: cfx.Explainer, folder: Path, label: str
) -> dict[str, Cell]:
    """The cue causes an error if the same image without it is not given the cue's class."""
    bare = {
        str(folder / "val" / x.relative_to(folder / "clean")): x for x in folder.glob("clean/*/*")
    }
    marked = [x["file"] for x in found["errors"] if x["predicted"] == label and x["file"] in bare]
    said = explainer.predict([bare[file] for file in marked]).argmax(1)
    caused = {x for x, y in zip(marked, said, strict=True) if explainer.classes[y] != label}
    own = [x for x in found["findings"] if 2 * len({*x["files"]} & {*marked}) > x["count"]]
    held = {file for x in own[:3] for file in x["files"]}
    return {
        "errors that it causes": len(caused),
        "first finding": "the cue" if own and own[0] is found["findings"][0] else "not the cue",
        "its findings": len(own),
        "of those errors, they hold": len(held & caused),
        "errors in them without the cue": len(held - {*marked}),
        "other findings": len(found["findings"]) - len(own),
    }


@main.command(cls=Command)
@click.argument("data", type=Path)
@click.argument("model")
@click.argument("out", type=Path)
def cost(data: Path, model: str, out: Path) -> None:
    """The CPU time of cfx build and cfx audit, start-up included, against that of predicting."""

    def seconds(*arguments: object) -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([Path(sys.executable).with_name("cfx"), *map(str, arguments)], check=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    build = seconds("build", data, "--classifier", model, "--out", out / "bundle")
    audit = seconds("audit", out / "bundle", data, "--out", out / "audit", "--threads", 1)
    explainer, files = cfx.load(out / "bundle", "cpu", 1), sorted(data.glob("*/*/*"))
    explainer.predict(files[:1])
    started = time.process_time()
    explainer.predict(files)
    unit = time.process_time() - started
    click.echo(
        f"(build {build:.1f} s + audit {audit:.1f} s) / {unit:.1f} s to predict all {len(files)} "
        f"images = {(build + audit) / unit:.1f} predictions an image"
    )


@main.command(cls=Command)
@click.argument("bundle", type=Path)
@click.argument("data", type=Path)
def chance(bundle: Path, data: Path) -> None:
    """Audits in which every pattern is made of random windows, of the sizes that real ones have.

    The windows are pasted and erased once, and each trial draws its patterns from them.
    """
    model, random = AuditedModel(cfx.load(bundle)), np.random.default_rng(0)
    cases = read_cases(data, Labelling(classes=model.manifest.label_classes))
    tally = Tally(model.manifest, model.method, cases.folder)
    for each in observe(model, cases):
        if isinstance(each, Observation):
            tally.add(each)
    prover, patterns = Prover(model, tally), model.descriptors.patterns
    assert patterns

    def anywhere(_: int, picture: Pixels) -> Box:
        left, top, right, bottom = random.choice(patterns.boxes).tolist()
        width, height = right - left, bottom - top
        y, x = random.integers(np.subtract(picture.shape[:2], (height, width)) + 1).tolist()
        return x, y, x + width, y + height

    def crop(file: Path) -> Crop:
        box = anywhere(0, picture := model.manifest.preprocessing.apply(file))
        pair = (picture[window_of(x)] for x in (box, *elsewhere(box, picture.shape, 1, random)))
        return Crop(str(file), box, *pair)

    pasted, erased = {}, {}
    for outcome, errors in tally.errors_as.items():
        files = sorted((data / "train" / tally.names[outcome]).iterdir())
        batches = random.integers(len(files), size=(_BATCHES_OF_CROPS, _CROPS))
        tests = [prover.paste([crop(files[n]) for n in rows], outcome) for rows in batches]
        pasted[outcome] = np.concatenate([x.counts for x in tests if x])
        tests = [prover.erase(errors, outcome, anywhere)[0] for _ in range(_ERASURES)]
        erased[outcome] = np.array([x.counts for x in tests if x])

    outcomes, passes = [x for x in patterns.outcomes.tolist() if x in pasted], []
    for _ in range(_TRIALS):
        pasting = {
            n: Turned(HOSTS, random.permutation(pasted[x])[:_CROPS]) for n, x in enumerate(outcomes)
        }
        # Each pattern gets all of its class's errors, which gives chance the most room.
        erasing = {
            n: Turned(0, np.array([*map(random.choice, erased[x].swapaxes(0, 1))]))
            for n, x in enumerate(outcomes)
        }
        first = {n for n, x in judged(pasting).items() if beats_its_control(x)}
        second = {n for n, x in judged(erasing).items() if mends(x)}
        passes.append([bool(first), bool(second), bool(first & second)])
    turned = np.concatenate([*pasted.values()]).sum(0)
    click.echo(f"the windows turned {turned[0]} images, and their controls {turned[1]}")
    heads = "pasting", "erasing", "both: a finding"
    row = dict(zip(heads, np.sum(passes, 0).tolist(), strict=True))
    click.echo(markdown_table([{"patterns": len(outcomes), "trials": _TRIALS} | row]))


if __name__ == "__main__":
    main()
