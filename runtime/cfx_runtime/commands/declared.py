"""The flags of a search, made from what methods declare."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from cfx_runtime.bundle.declarations import STANDARD_OPTIONS, Input, Option, concept_inputs
from cfx_runtime.bundle.manifest import MANIFEST_FILE
from cfx_runtime.bundle.reading import read_manifest
from cfx_runtime.commands.reporting import Command
from cfx_runtime.errors import Error, InputError, MissingFileError
from cfx_runtime.search.options import Options

_STANDARD: dict[str, Option | Input] = STANDARD_OPTIONS | concept_inputs(0)
_TYPES: dict[str, Any] = {"array": Path, "count": int, "flag": bool, "target": str}
_ARRAY_HELP = "A .npy file, or a folder with one for each image."
_FLAGS = "cfx.flags"


class SearchCommand(Command):
    """Has a flag for each standard option, and for all that the bundle in its arguments adds."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_FLAGS] = [
            click.Option(["--method"], help="One of the bundle's methods; cfx inspect lists them."),
            click.Option(
                ["--step-rule"], help="adaptive, sparse, adam or sgd, as the method offers."
            ),
            click.Option(["--time-limit"], type=float, help="Seconds for each image's search."),
            click.Option(
                ["--preprocessed"], is_flag=True, help="The images are resized and cropped already."
            ),
            *(_flag(*item) for item in (_STANDARD | _declared_in(args)).items()),
        ]
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*ctx.meta.get(_FLAGS, ()), *super().get_params(ctx)]


def given_options(flags: Mapping[str, Any]) -> Options:
    """As the library takes them, with each array read from its file."""
    return {
        name: read_array(value) if isinstance(value, Path) else value
        for name, value in flags.items()
        if value not in (None, ())
    }


def array_files(folder: Path, images: Sequence[Path], inputs: Sequence[Path]) -> list[Path]:
    """Each image's array: it lies in `folder` as the image does in its own, ending in .npy."""
    owners: dict[Path, Path] = {}
    files = []
    for image in images:
        root = next((item for item in inputs if item in image.parents), image.parent)
        files.append(file := folder / image.relative_to(root).with_suffix(".npy"))
        if owners.setdefault(file, image) != image:
            raise InputError(f"{file} may belong to {owners[file]} or to {image}; rename one")
        if not file.is_file():
            raise MissingFileError(f"there is no file {file}, for {image}")
    return files


def read_array(file: Path) -> NDArray[Any]:
    try:
        with file.open("rb") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    except ValueError as error:
        raise InputError(f"cannot read {file} as an array from numpy.save: {error}") from error


def _declared_in(arguments: Sequence[str]) -> dict[str, Option | Input]:
    declared: dict[str, Option | Input] = {}
    for path in arguments:
        if os.path.isfile(os.path.join(path, MANIFEST_FILE)):  # noqa: PTH113, PTH118
            with contextlib.suppress(Error, OSError):  # The command says what is wrong with it.
                for method in read_manifest(path)[1].methods.values():
                    declared |= method.options | method.inputs
    return declared


def _flag(name: str, declared: Option | Input) -> click.Option:
    flag = "--" + name.replace("_", "-")
    if declared.type in ("chosen", "excluded"):  # Each use names one concept.
        return click.Option(
            [flag.removesuffix("s"), name], multiple=True, help=f"{declared.help} Repeatable."
        )
    text = f"{declared.help} {_ARRAY_HELP}" if declared.type == "array" else declared.help
    return click.Option([flag, name], type=_TYPES.get(declared.type, float), help=text)
