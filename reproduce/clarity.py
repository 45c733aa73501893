"""`python -m reproduce.clarity`."""

from pathlib import Path

import click

from cfx_runtime.commands.terminal import Command, note
from cfx_training.evaluation.settings import Settings
from reproduce.digits import measure_digits, train_digits
from reproduce.faces import read_faces
from reproduce.hair import measure_hair, train_hair
from reproduce.page import Page, page_option, runs_option

_FACE_SETTINGS = Settings(count=250, network_steps=600)


@click.command(cls=Command, context_settings={"show_default": True})
@click.argument("mnist", type=Path)
@click.option("--faces", type=(Path, Path), help="CelebA's aligned faces, and its attribute table.")
@click.option("--face-epochs", type=click.IntRange(1), default=30)
@click.option("--count", type=click.IntRange(1), default=1000, help="Digits to explain.")
@click.option("--trained", is_flag=True, help="Measure the models that an earlier call trained.")
@runs_option
@page_option
def main(
    mnist: Path,
    faces: tuple[Path, Path] | None,
    face_epochs: int,
    count: int,
    trained: bool,
    runs: Path,
    page: Path,
) -> None:
    """Regenerate the Clarity paper's results. Times are measured, so keep the machine idle."""
    splits = faces and read_faces(*faces)
    if not trained:
        train_digits(mnist, runs, epochs=None)
    measure_digits(mnist, runs, Settings(count=count), Page(page))
    if not splits:
        note("without --faces, the CelebA tables stay as they were")
        return
    if not trained:
        train_hair(splits[0], runs, face_epochs)
    measure_hair(*splits, runs, _FACE_SETTINGS, Page(page))


if __name__ == "__main__":
    main()
