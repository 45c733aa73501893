"""Draw the answers that the README and the tutorial show."""

from pathlib import Path

import click

import cfx_runtime as cfx
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.commands.demo import mnist_bundle
from cfx_runtime.drawing.strips import stacked
from reproduce.page import Page, page_option


@click.command()
@click.argument("tutorial", type=Path)
@page_option
def main(tutorial: Path, page: Path) -> None:
    """TUTORIAL is the folder in which the first two steps of the tutorial were run."""
    bundle = read_bundle(mnist_bundle())
    digits = bundle.array(bundle.manifest.reference["pixels"])
    digit = cfx.load(mnist_bundle()).explain(digits[4], 7, method="clarity")
    apple = cfx.load(tutorial / "v1").explain(tutorial / "apples/val/fresh/00.png", "fresh")
    Page(page).figure("apple", apple.figure())
    Page(page).figure("answers", stacked([digit.figure(), apple.figure()]))


if __name__ == "__main__":
    main()
