"""Write a folder aside and move it into place, so that a failure damages nothing."""

import json
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from cfx_runtime.errors import OccupiedFolderError


def check_replaceable(folder: Path, index: str, also: Collection[str] = ()) -> None:
    """Refuse a folder that holds anything but `index`, the files that it lists, and `also`."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise OccupiedFolderError(f"{folder} is a file; choose a folder for the output")
    try:
        fields = json.loads((folder / index).read_bytes())
        ours = {index, *fields["files"]} if "format_version" in fields else set()
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if foreign := {path.name for path in folder.iterdir()} - ours - {*also, ".DS_Store"}:
        raise OccupiedFolderError(
            f"{folder} already holds something else ({min(foreign)}); choose a new or empty folder"
        )


@contextmanager
def replacing(folder: Path, index: str, also: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `folder` if the block succeeds."""
    check_replaceable(folder, index, also)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir()
        yield new
        check_replaceable(folder, index, also)
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(scratch)
