"""A temporary folder for private files, which even a killed process does not leave for good."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from cfx_runtime.folders import locked

_PREFIX, _CONTENT = "cfx-build-", "run"


@contextmanager
def private_folder() -> Iterator[Path]:
    """It goes at the end, or on SIGTERM. After SIGKILL, this user's next call removes it."""
    _remove_abandoned()
    with (
        _exiting_on_sigterm(),
        TemporaryDirectory(prefix=_PREFIX) as holder,
        locked(Path(holder), wait=True),
    ):
        content = Path(holder, _CONTENT)
        content.mkdir()
        yield content


def _remove_abandoned() -> None:
    """A folder gets its content only once it is locked, so with content and no lock it is dead."""
    if sys.platform == "win32":  # It has no such locks.
        return
    for content in Path(gettempdir()).glob(f"{_PREFIX}*/{_CONTENT}"):
        with suppress(OSError):  # It is in use, or another build has just removed it.
            if content.parent.lstat().st_uid == os.getuid():
                with locked(content.parent, wait=False):
                    shutil.rmtree(content.parent)


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """By default Python dies at once, with no clean-up. A program's own handler stays."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
