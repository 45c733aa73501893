"""Write into an output folder, so that a failure or a kill damages nothing.

Files are written in a scratch folder inside it, and then moved up. The folder itself never moves,
since it may be a mount point or somebody's working directory.
"""

import errno
import json
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cfx_runtime.errors import InputError, OccupiedFolderError

# A folder that holds it has answers, and no images to explain or to train on.
OUTPUT_MARKER = ".cfx-output"

_SCRATCH = ".cfx-scratch"
# A fresh volume, a file browser or git puts these in a folder that its owner calls empty.
_CLUTTER = {"lost+found", ".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep"}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def resolved(path: str | os.PathLike[str]) -> Path:
    """With its links followed. It need not exist."""
    try:
        Path(path).stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise InputError(f"{path} leads into a loop of symbolic links") from error
    return Path(os.path.realpath(path))


def check_writable(folder: Path) -> None:
    """Call it before the work. It also clears up after a writer that was killed."""
    nearest = next(path for path in (folder, *resolved(folder).parents) if path.exists())
    if not nearest.is_dir():
        raise OccupiedFolderError(f"{nearest} is a file; choose a folder for the output")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write to {folder}: {nearest} is read-only, or not yours")
    if (folder / _SCRATCH).exists():
        with suppress(BlockingIOError), locked(folder, wait=False):
            _settle(folder)


def check_empty(folder: Path) -> None:
    check_writable(folder)
    _refuse_others(folder, _names(folder))


def check_replaceable(folder: Path, index: str = OUTPUT_MARKER, also: Collection[str] = ()) -> None:
    """Refuse a folder that holds anything but `index`, the files that it lists, and `also`."""
    check_writable(folder)
    _refuse_others(folder, _names(folder) - _listed(folder / index) - {*also})


@contextmanager
def replacing(
    folder: Path, index: str = OUTPUT_MARKER, also: Collection[str] = ()
) -> Iterator[Path]:
    """Yield an empty folder, whose content takes the place of `folder`'s if the block succeeds.

    The block writes `index`, as JSON with `format_version` and `files`, unless that is the marker.
    """
    check_replaceable(folder, index, also)
    with scratch_in(folder) as scratch:
        new, old = scratch / "new", scratch / "old"
        new.mkdir()
        old.mkdir()
        yield new
        if index == OUTPUT_MARKER:
            (new / index).write_text(json.dumps({"format_version": 1, "files": [*_names(new)]}))
        earlier = _names(folder) - {_SCRATCH}
        _refuse_others(folder, earlier - _listed(folder / index) - {*also})
        for name in earlier:
            (folder / name).rename(old / name)
        (scratch / "ready").touch()


def write_whole(path: Path, content: bytes) -> None:
    """The file is never seen, or left, in part."""
    with scratch_in(path.parent) as scratch:
        (scratch / "file").write_bytes(content)
        (scratch / "file").replace(path)


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder inside `folder`. Other writers there wait until it is gone."""
    is_new = not folder.exists()
    try:
        folder.resolve().mkdir(parents=True, exist_ok=True)
        with locked(folder, wait=True):
            _settle(folder)
            (folder / _SCRATCH).mkdir()
            try:
                yield folder / _SCRATCH
                _settle(folder)  # If Ctrl-C cuts this short, the next call finishes it.
            finally:
                _settle(folder)
    except BaseException as error:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            cause = f"cannot write to {folder}: {os.strerror(error.errno)}"
            raise OSError(error.errno, f"{cause}; make room, and repeat the command") from error
        raise


def _settle(folder: Path) -> None:
    """Finish a replacement that was ready, undo any other, and remove the scratch folder."""
    scratch = folder / _SCRATCH
    if scratch.exists():
        kept = scratch / ("new" if (scratch / "ready").exists() else "old")
        for name in _names(kept):
            (kept / name).replace(folder / name)
        # If the flag went first, a kill would make the old files look like those to keep.
        if (scratch / "old").exists():
            shutil.rmtree(scratch / "old")
        shutil.rmtree(scratch)


@contextmanager
def locked(folder: Path, wait: bool) -> Iterator[None]:
    """The system frees this lock when its process is killed."""
    if sys.platform == "win32":
        yield
    else:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            yield
        finally:
            os.close(descriptor)


def _names(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir()} - _CLUTTER if folder.exists() else set()


def _listed(index: Path) -> set[str]:
    try:
        fields = json.loads(index.read_bytes())
        return {index.name, *fields["files"]} if "format_version" in fields else set()
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _refuse_others(folder: Path, names: set[str]) -> None:
    if _SCRATCH in names:
        raise OccupiedFolderError(f"another command is writing to {folder}; wait for it to end")
    if names:
        raise OccupiedFolderError(
            f"{folder} already holds something else ({min(names)}); choose a new or empty folder"
        )
