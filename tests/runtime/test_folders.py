"""Output folders: mount points, the working directory, a full disk and a kill."""

import errno
import itertools
import os
import resource
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image

import cfx_runtime as cfx
import cfx_training
from cfx_runtime import folders
from cfx_runtime.commands.output import OutputFolder
from cfx_training.runs import read_run, write_run
from tests.commands import cfx_command, cfx_train, refusal, succeeded
from tests.shapes import shapes, write_class_folders

RUN = Path(__file__).parents[1] / "fixtures" / "v2" / "clarity-run"


@pytest.fixture
def volume(tmp_path, monkeypatch):
    """Renames fail as the system fails them at a mount point, which only root could make."""
    (volume := tmp_path / "volume" / "lost+found").mkdir(parents=True)
    volume = volume.parent

    def guarded(rename):
        def call(*paths):
            inside = [Path(path).resolve().is_relative_to(volume) for path in paths]
            if volume in map(Path, paths) or inside[0] != inside[1]:
                raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
            return rename(*paths)

        return call

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    return volume


@contextmanager
def room_for(size):
    """The system cuts a file short at `size` bytes and fails the write, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        # Python would keep a module's bytecode that was cut short, here or in a child process.
        patch.setattr(sys, "dont_write_bytecode", True)
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def three(tmp_path, digits):
    (tmp_path / "in").mkdir()
    Image.fromarray(digits[3]).save(tmp_path / "in" / "x.png")
    return tmp_path / "in" / "x.png"


def contents(folder):
    return {path.name: path.is_dir() or path.read_bytes() for path in folder.iterdir()}


def write(folder, **files):
    with folders.replacing(folder) as new:
        for name, text in files.items():
            (new / name).write_text(text)


def test_a_run_is_written_and_replaced_on_a_mount_point(volume):
    run = read_run(RUN)
    for files in (run.files | {"stale.pt": b""}, run.files):
        write_run(volume, run.index, files)
        assert read_run(volume).files == files
    assert contents(volume).keys() == {*run.files, "run.json", "lost+found"}


def test_answers_are_written_on_a_mount_point(mnist_bundle, three, volume):
    succeeded(cfx_command("explain", mnist_bundle, three, "--target", 8, "--out", volume))
    assert (volume / "x-to-8.png").exists()


def test_the_working_directory_outlives_a_run_written_to_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = read_run(RUN)
    write_run(Path(), run.index, run.files)
    assert Path("run.json").exists()
    assert Path.cwd() == tmp_path


def test_a_folder_that_cannot_be_written_is_refused_before_the_work(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError, match="file is a file"):
        cfx_training.train_clarity("no data", tmp_path / "file" / "run")
    monkeypatch.setattr(
        os, "access", lambda path, mode: path != tmp_path
    )  # Root may write anywhere.
    with pytest.raises(PermissionError, match="read-only"):
        cfx_training.train_clarity("no data", tmp_path / "new" / "run")


def test_a_full_disk_stops_training_with_one_line(tmp_path):
    write_class_folders(tmp_path / "data", *shapes(30))
    with room_for(10_000):
        run = cfx_train("clarity", tmp_path / "data", "--out", tmp_path / "run", "--epochs", 1)
    assert f"cannot write to {tmp_path / 'run'}" in refusal(run)
    assert not (tmp_path / "run").exists()


def test_a_full_disk_leaves_the_earlier_run_whole(tmp_path):
    run = read_run(folder := shutil.copytree(RUN, tmp_path / "run"))
    with room_for(10_000), pytest.raises(OSError, match="make room"):
        write_run(folder, run.index, run.files)
    assert contents(folder) == contents(RUN)


def test_a_full_disk_leaves_no_part_of_a_picture(mnist_bundle, three, tmp_path):
    (out := tmp_path / "out").mkdir()
    timing = ("--seconds", 0, "--batch", 1, "--method", "clarity", "--plot", out / "plot.png")
    with room_for(2000):
        runs = [
            cfx_command("explain", mnist_bundle, three, "--target", 8, "--out", out),
            cfx_command("bench", mnist_bundle, *timing),
        ]
    for run in runs:
        assert run.exit_code == 1
        assert f"cannot write to {out}" in run.stderr
    assert contents(out).keys() == {".cfx-output", "x-to-8.png"}


@pytest.mark.parametrize("killed", [True, False])
def test_a_replacement_that_stops_at_any_point_leaves_the_old_or_the_new(tmp_path, killed):
    """A kill runs no clean-up, so from that call on every change to the disk fails."""
    outcomes = set()
    for stop in itertools.count():
        write(folder := tmp_path / str(stop), a="old", b="old")
        calls = itertools.count()

        def stopping(change, stop=stop, calls=calls):
            def call(*arguments, **options):
                if (number := next(calls)) == stop or (killed and number > stop):
                    raise KeyboardInterrupt
                return change(*arguments, **options)

            return call

        with pytest.MonkeyPatch.context() as patch:
            for name in ("mkdir", "rename", "replace", "unlink", "rmdir", "utime"):
                patch.setattr(os, name, stopping(getattr(os, name)))
            try:
                write(folder, b="new", c="new")
                break
            except KeyboardInterrupt:
                pass
        if killed:
            folders.check_replaceable(folder)
        left = contents(folder)
        del left[".cfx-output"]
        assert left in ({"a": b"old", "b": b"old"}, {"b": b"new", "c": b"new"}), stop
        outcomes.add(left["b"])
    assert outcomes == {b"old", b"new"}
    assert {path.name for path in tmp_path.iterdir()} == {*map(str, range(stop + 1))}


def test_the_scratch_of_a_living_writer_is_left_alone(tmp_path):
    with folders.replacing(tmp_path) as new:
        (new / "a").touch()
        with pytest.raises(FileExistsError, match="another command is writing"):
            folders.check_empty(tmp_path)
    assert (tmp_path / "a").exists()


def test_answers_inside_the_input_folder_are_not_explained(mnist_bundle, three):
    for _ in range(2):
        run = cfx_command("explain", mnist_bundle, three.parent, "--out", three.parent / "answers")
        assert len(run.stdout.splitlines()) == 1
    assert (
        len(cfx_command("explain", mnist_bundle, three.parent / "answers").stdout.split("\n")) > 4
    )


@pytest.mark.parametrize("command", ["explain", "bench"])
def test_an_image_may_come_through_a_pipe(mnist_bundle, three, tmp_path, command):
    reader, writer = os.pipe()
    os.write(writer, three.read_bytes())
    os.close(writer)
    flags = {
        "explain": ("--out", tmp_path / "out"),
        "bench": ("--seconds", 0, "--batch", 1, "--method", "clarity"),
    }
    run = cfx_command(command, mnist_bundle, f"/dev/fd/{reader}", *flags[command])
    os.close(reader)
    succeeded(run)
    assert (tmp_path / "out" / "figure.png").exists() == (command == "explain")


def test_files_of_one_name_cost_one_look_each(mnist_bundle, digits, tmp_path, monkeypatch):
    explainer = cfx.load(mnist_bundle)
    folder = OutputFolder(tmp_path, explainer)
    result, looks = explainer.explain(digits[3], 8), []
    for name in ("stat", "lstat"):
        look = getattr(os, name)
        monkeypatch.setattr(os, name, lambda x, look=look, **k: looks.append(x) or look(x, **k))
    assert len({folder.add("x.png", digits[3], result) for _ in range(10)}) == 10
    assert sum("x-to-8" in str(path) for path in looks) == 10
