"""The flags of a search, made from what methods declare."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import click

from cfx_runtime.bundle.declarations import STANDARD_INPUTS, STANDARD_OPTIONS, Input, Option
from cfx_runtime.bundle.manifest import MANIFEST_FILE
from cfx_runtime.bundle.reading import read_manifest
from cfx_runtime.commands.input_files import ArrayFiles, MaskFiles
from cfx_runtime.commands.label_flags import Callback, any_given, label_flags
from cfx_runtime.commands.terminal import Command
from cfx_runtime.errors import Error
from cfx_runtime.search.options import Options

_STANDARD: dict[str, Option | Input] = STANDARD_OPTIONS | STANDARD_INPUTS
_TYPES: dict[str, Any] = {"count": int, "target": str}
_FILES = {"array": ArrayFiles, "mask": MaskFiles}
_FLAGS = "cfx.flags"


def labels_option(command: Callback) -> Callback:
    text = "Ask for each file's label, from class folders or a table."
    return click.option("--target-from-labels", is_flag=True, help=text)(label_flags(command))


class SearchCommand(Command):
    """Has a flag for each standard option, and for all that the bundle in its arguments adds."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_FLAGS] = [
            click.Option(["--method"], help="One of the bundle's methods; cfx inspect lists them."),
            click.Option(
                ["--step-rule"], help="One of the method's rules; cfx inspect lists them."
            ),
            click.Option(["--time-limit"], type=float, help="Seconds for each image's search."),
            click.Option(
                ["--preprocessed"], is_flag=True, help="The images are resized and cropped already."
            ),
            click.Option(
                ["--maps"],
                is_flag=True,
                default=None,
                help="Add the concepts' maps to the JSON or Parquet.",
            ),
            *(_flag(*item) for item in (_STANDARD | _declared_in(args)).items()),
        ]
        rest = super().parse_args(ctx, args)
        if ctx.params.get("target_from_labels") and ctx.params["target"] is not None:
            raise click.UsageError("give --target or --target-from-labels, not both", ctx)
        if any_given(ctx.params) and not ctx.params.get("target_from_labels"):
            raise click.UsageError("labels are read only with --target-from-labels", ctx)
        return rest

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*ctx.meta.get(_FLAGS, ()), *super().get_params(ctx)]


def given_options(flags: Mapping[str, Any]) -> Options:
    """As the library takes them, with each array or mask read from its file."""
    return {
        name: value.whole(name) if isinstance(value, ArrayFiles) else value
        for name, value in flags.items()
        if value not in (None, ())
    }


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
    if declared.type == "flag":
        return click.Option([f"{flag}/--no-{flag[2:]}", name], default=None, help=declared.help)
    if files := _FILES.get(declared.type):
        text = f"{declared.help} {files.help}, or a folder with one for each image."
        return click.Option([flag, name], type=files, metavar="PATH", help=text.strip())
    return click.Option([flag, name], type=_TYPES.get(declared.type, float), help=declared.help)
