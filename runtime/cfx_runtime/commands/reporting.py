"""What the commands share. A failure that a user can mend is one line, with no traceback."""

import sys
from collections.abc import Mapping
from typing import Any

import click

from cfx_runtime.errors import Error

device_option = click.option(
    "--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N."
)


class Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            raise click.ClickException(" ".join(str(error).split())) from error


class Group(click.Group):
    command_class = Command


def note(message: str) -> None:
    """Progress goes to stderr, so that stdout holds results alone."""
    print(message, file=sys.stderr, flush=True)


def report_quality(quality: Mapping[str, float]) -> None:
    for name, value in quality.items():
        if not name.endswith("_margin"):
            click.echo(f"held-out {name.replace('_', ' ')}: {value:.4g}")
