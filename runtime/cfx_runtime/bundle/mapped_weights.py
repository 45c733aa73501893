"""Keep a bundle's weights out of memory between the moments when a session opens.

Each session copies the weights that it needs, and another may open at any time. The bundle's own
file may have been replaced or overwritten by then. So the checked bytes go to a temporary file
without a name, which nothing else can change, and which goes with the process.
"""

import mmap
import tempfile
from typing import Any, cast

# Fewer are not worth a file.
_LEAST_BYTES = 8_000_000


class _Mapped(mmap.mmap):
    def __reduce__(self) -> tuple[Any, ...]:
        content = self[:]
        release(cast(bytes, self))
        return mapped, (content,)


def mapped(weights: bytes) -> bytes:
    """The same content, for whatever takes a buffer. With no room for a file, it stays as it is."""
    if len(weights) < _LEAST_BYTES:
        return weights
    try:
        with tempfile.TemporaryFile() as file:
            file.write(weights)
            file.flush()
            return cast(bytes, _Mapped(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError:  # Such as in a container whose file system is read-only.
        return weights


def release(weights: bytes) -> None:
    """Give back the pages that were read. The next reader gets them from the file again."""
    if isinstance(weights, _Mapped) and hasattr(mmap, "MADV_DONTNEED"):
        weights.madvise(mmap.MADV_DONTNEED)
