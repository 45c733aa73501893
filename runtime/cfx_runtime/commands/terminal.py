"""What the commands share. A failure that a user can mend is one line, with no traceback."""

import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from cfx_runtime.errors import Error

_PACKAGES = ("cfx_runtime", "cfx_training", "cfx_export")

device_option = click.option(
    "--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N."
)


class Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with logging_to_terminal(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            raise click.ClickException(" ".join(str(error).split())) from error
        except MemoryError as error:
            raise click.ClickException(f"there is not enough memory. {error}".strip()) from error


class Group(click.Group):
    command_class = Command


@contextmanager
def logging_to_terminal() -> Iterator[None]:
    """Show what the packages log, from INFO up, while a command runs."""
    handler = logging.StreamHandler(sys.stderr)
    levels = {logger: logger.level for logger in map(logging.getLogger, _PACKAGES)}
    for logger in levels:
        logger.addHandler(handler)
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.removeHandler(handler)
            logger.setLevel(level)


def note(message: str) -> None:
    """Progress goes to stderr, so that stdout holds results alone."""
    print(message, file=sys.stderr, flush=True)


def report_quality(quality: Mapping[str, float]) -> None:
    for name, value in quality.items():
        if not name.endswith("_margin"):
            click.echo(f"held-out {name.replace('_', ' ')}: {value:.4g}")
