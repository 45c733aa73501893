"""Return to the system the memory that setting up has freed."""

import ctypes
import platform


def release_freed_memory() -> None:
    """Optimising a graph and preparing pictures make large copies, whose pages glibc would keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
