"""`cfx demo`."""

import statistics
import time
from pathlib import Path

import click

from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.commands.output import OutputFolder
from cfx_runtime.commands.terminal import Command, device_option
from cfx_runtime.explainer import open_explainer

# The pairs of the Clarity paper's first figure.
PAIRS = ((3, 8), (0, 9), (4, 7), (8, 0), (2, 1), (9, 5))
_TIMED_ROUNDS = 50
_DRAWN = "edit"


def mnist_bundle() -> Path:
    """Inside the package in a wheel, and at the top of a checkout."""
    package = Path(__file__).parents[1]
    in_wheel = package / "artifacts" / "mnist"
    return in_wheel if in_wheel.exists() else package.parents[1] / "artifacts" / "mnist"


@click.command(cls=Command)
@click.option("--out", type=Path, default="cfx-demo", show_default=True, help="The output folder.")
@device_option
def demo(out: Path, device: str) -> None:
    """Edit six digits with the MNIST bundle that ships with cfx, and draw them."""
    bundle = read_bundle(mnist_bundle())
    explainer = open_explainer(bundle, device)
    folder = OutputFolder(out, explainer)
    digits = bundle.array(bundle.manifest.reference["pixels"])
    for digit, target in PAIRS:
        result = explainer.explain(digits[digit], target, method=_DRAWN)
        click.echo(f"digit-{digit}: {result.sentence}")
        folder.add(f"digit-{digit}", digits[digit], result)
    for method in explainer.methods:
        seconds = []
        for digit, target in PAIRS * _TIMED_ROUNDS:
            started = time.perf_counter()
            explainer.explain(digits[digit], target, method=method)
            seconds.append(time.perf_counter() - started)
        median = f"{statistics.median(seconds) * 1000:.2f} ms"
        click.echo(
            f"{method}: median of {len(seconds)} explanations on {explainer.device}: {median}"
        )
    click.echo(f"wrote {folder.finish()[0]}")
    click.echo(f"try your own digit: cfx explain {mnist_bundle()} IMAGE --target 8 --method edit")
