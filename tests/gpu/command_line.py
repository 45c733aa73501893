"""`cfx explain` and `cfx bench` on the device, given files as a user would give them."""

import json
import tempfile
from collections import Counter
from pathlib import Path

from click.testing import CliRunner
from PIL import Image

from cfx_runtime.commands.main import main

_FILES = 48


def explain_and_bench(bundle, images, device, plan):
    with tempfile.TemporaryDirectory() as folder:
        for number, image in enumerate(images[:_FILES]):
            Image.fromarray(image).save(Path(folder) / f"{number}.png")
        given = bundle, folder, "--device", device, "--json"
        lines = _run("explain", *given).splitlines()
        statuses = Counter(json.loads(line)["status"] for line in lines)
        yield {"command": "cfx explain", "statuses": statuses}
        batches = [f"--batch={rows}" for rows in plan.bench_batches]
        report = json.loads(_run("bench", *given, *batches, "--seconds", plan.seconds))
        for row in report["results"]:
            yield {"command": "cfx bench"} | row


def _run(*arguments):
    run = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    if run.exit_code:
        raise RuntimeError(f"cfx {arguments[0]} failed: {run.stderr}")
    return run.stdout
