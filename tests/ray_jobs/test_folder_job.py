"""`cfx ray`, as a process of its own with a Ray of its own."""

import contextlib
import ipaddress
import subprocess
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.commands.main import main
from tests.commands import cfx_command, refusal
from tests.explainers import same_answer
from tests.server.servers import CFX


def actor_reading(job, wanted):
    """The job's first actor that is seen with one of these files open."""
    while job.poll() is None:
        with contextlib.suppress(psutil.Error):
            for process in job.children(recursive=True):
                for _ in range(50 if "_ExplainFiles" in " ".join(process.cmdline()) else 0):
                    if any(Path(file.path) in wanted for file in process.open_files()):
                        return process
        time.sleep(0.02)
    pytest.fail(f"the job ended before an actor could be killed: {job.stderr.read()}")


def listening_addresses(job):
    for process in job.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                if connection.status == psutil.CONN_LISTEN:
                    yield ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))


def test_10000_digits_give_one_row_each_though_an_actor_is_killed(mnist, mnist_bundle, tmp_path):
    folder, out = tmp_path.resolve() / "digits", tmp_path / "out"
    images = [*mnist.held_out.images, *mnist.train.images[:10_000]][:10_000]
    files = [folder / str(n // 1000) / f"{n % 1000:03}.png" for n in range(10_000)]
    for file, image in zip(files, images, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    for number, file in enumerate(files[::400]):
        file.write_bytes(file.read_bytes()[: number * 3])

    command = [CFX, "ray", mnist_bundle, folder, "--out", out, "--target", "8", "--device", "cpu"]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        try:
            actor_reading(job, set(files[2000:8000])).kill()
            addresses = set(listening_addresses(job))
            words = [word for child in job.children() for word in child.cmdline()]
            summary, log = job.communicate(timeout=600)
        finally:
            if job.poll() is None:
                job.terminate()
    assert (job.returncode, "25 invalid_input" in summary) == (1, True), log
    assert {address.is_loopback for address in addresses} == {True}
    assert not any(word.endswith("/dashboard.py") for word in words)

    rows = sorted(pq.read_table(out).to_pylist(), key=lambda row: row["file"])
    assert [row["file"] for row in rows] == [str(file.relative_to(folder)) for file in files]
    explainer = cfx.load(mnist_bundle, device="cpu")
    expected = explainer.explain_batch(files, 8, on_error="return")
    assert [row["error"] for row in rows] == [result.error for result in expected]
    assert [row["source"] for row in rows] == [result.source for result in expected]
    assert sum(map(same_answer, map(cfx.Explanation.from_dict, rows), expected)) == 10_000
    assert [file.name for file in out.iterdir()] == ["explanations.parquet"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", "--out", "out"], "there is no folder"),
        (["empty", "--out", "out"], "there are no images"),
        (["in", "--out", "in"], "already holds something"),
        (["in", "--out", "out", "--target", "cat"], "unknown class 'cat'"),
        (["in", "--out", "out", "--learning-rate", "1"], "does not use"),
        (["in", "--out", "out", "--address", "local"], "HOST:PORT or auto"),
    ],
)
def test_bad_input_is_one_line_before_ray_starts(
    mnist_bundle, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.chdir(tmp_path)
    for name in ("in", "empty"):
        Path(name).mkdir()
    Path("in/a.png").touch()
    run = CliRunner().invoke(main, ["ray", str(mnist_bundle), *arguments], catch_exceptions=False)
    (line,) = run.stderr.splitlines()
    assert message in line


def test_a_fresh_volume_and_a_killed_job_leave_the_folder_usable(mnist_bundle, tmp_path):
    for name in ("in", "out/lost+found", "out/.cfx-scratch"):
        (tmp_path / name).mkdir(parents=True)
    run = cfx_command("ray", mnist_bundle, tmp_path / "in", "--out", tmp_path / "out")
    assert "there are no images" in refusal(run)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["lost+found"]
