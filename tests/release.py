"""The last release, taken from the repository's history, in a process of its own."""

import io
import os
import pickle
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASE = "d2621e1"

_WORKER = """
import pickle, sys, time
import cfx_runtime as cfx

explainer = cfx.load(sys.argv[1], "cpu", threads=1)
while sys.stdin.buffer.peek():
    name, calls, options = pickle.load(sys.stdin.buffer)
    seconds = []
    for arguments in calls:
        started = time.perf_counter()
        results = getattr(explainer, name)(*arguments, **options)
        seconds.append(time.perf_counter() - started)
    fields = [vars(x) | {"status": str(x.status)} for x in results] if "batch" in name else None
    pickle.dump((seconds, fields), sys.stdout.buffer)
    sys.stdout.flush()
"""


def check_out(folder, release=RELEASE):
    """Its runtime, and the bundle that it shipped."""
    command = ["git", "archive", release, "runtime", "artifacts"]
    archive = subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


@contextmanager
def explaining(checkout, bundle):
    """A function that makes calls on one thread of that checkout's runtime.

    It returns the seconds of each call and, after batches, the fields of the last one's results.
    """
    command = [sys.executable, "-c", _WORKER, bundle]
    environment = os.environ | {"PYTHONPATH": str(checkout / "runtime")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as worker:

        def call(name, calls, **options):
            pickle.dump((name, calls, options), worker.stdin)
            worker.stdin.flush()
            return pickle.load(worker.stdout)

        yield call
