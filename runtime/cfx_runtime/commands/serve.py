"""`cfx serve`."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import click

from cfx_runtime.commands.terminal import Command, device_option, note
from cfx_runtime.errors import InputError, needs_extra


@click.command(cls=Command)
@click.argument("paths", metavar="BUNDLE...", type=Path, nargs=-1, required=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    "--http_port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="0 picks one.",
)
@click.option("--model_name", help="Serve the bundle under this name, in place of its folder's.")
@click.option("--predictor_host", help="KServe passes it. It is never contacted.")
@click.option("--workers", type=int, help="KServe passes it. One process serves all requests.")
@device_option
@click.option("--threads", type=int, help="CPU threads. By default, the cores available.")
@click.option(
    "--timeout", default=30.0, show_default=True, help="The most seconds that a request may take."
)
@click.option(
    "--queue",
    type=click.IntRange(1),
    default=256,
    show_default=True,
    help="The most requests to hold at once. More are refused with 503.",
)
@click.option(
    "--request-log",
    type=click.File("ab", lazy=False),
    default="-",
    help="Append a line of JSON for each request to this file. By default, standard output.",
)
@click.option(
    "--examples",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Images for the page to offer. With several models, use a subfolder named after each.",
)
@click.option(
    "--share-training-pixels",
    is_flag=True,
    help="Let answers borrow from the bundle's training pictures, and offer those as examples.",
)
def serve(
    paths: Sequence[Path],
    host: str,
    port: int,
    model_name: str | None,
    predictor_host: str | None,
    workers: int | None,
    device: str,
    threads: int | None,
    timeout: float,
    queue: int,
    request_log: BinaryIO,
    examples: Path | None,
    share_training_pixels: bool,
) -> None:
    """Serve bundles over the Open Inference Protocol, each under its folder's name.

    Set CFX_TOKEN to require that bearer token.
    """
    with needs_extra("cpu"):
        from cfx_runtime.drivers.sessions import share_one_arena
    with needs_extra("serve"):
        from cfx_runtime.server import lifecycle
        from cfx_runtime.server.request_log import writing_to
        from cfx_runtime.server.served_models import open_models
        from cfx_runtime.server.service import Service
    token = os.environ.get("CFX_TOKEN")
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise InputError("CFX_TOKEN must be ASCII, without spaces or line ends, and not empty")
    if not 0 < timeout < math.inf:
        raise InputError(f"--timeout must be a finite number of seconds above 0, not {timeout}")
    if predictor_host is not None:
        note(
            "warning: --predictor_host is never contacted. Answers come from the bundle's copy of "
            "the classifier, so export it again whenever the predictor's model changes"
        )
    if workers not in (None, 1):
        note("warning: --workers is not used. One process batches the requests; add replicas")
    share_one_arena()
    models = open_models(paths, device, threads, model_name, share_training_pixels)
    service = Service(models, timeout, queue, examples)
    with (
        lifecycle.listen(host, port) as listener,
        writing_to(request_log.fileno(), service.metrics.lost_lines.inc) as record,
    ):
        lifecycle.run(service, token, listener, record)
