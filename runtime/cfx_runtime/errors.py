"""Every error that cfx raises on purpose."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager


class Error(Exception):
    """Base of all cfx errors. Each also inherits the builtin that a caller would catch."""


class InputError(Error, ValueError):
    """An image, target, option or data set has a value that cannot be used."""


class InputTypeError(InputError, TypeError):
    """An argument is of a type that cannot be used."""


class MissingFileError(Error, FileNotFoundError):
    """A file or folder is not there."""


class OccupiedFolderError(Error, FileExistsError):
    """An output folder holds files that cfx did not write."""


class BundleError(Error, ValueError):
    """A bundle or training run is damaged, or is from a later release."""


class DeviceError(Error, RuntimeError):
    """The device cannot do the work."""


class OutOfMemoryError(DeviceError, MemoryError):
    """The device, or the host, has too little memory left."""


class DeviceLostError(DeviceError):
    """The device failed in a way that lasts until the process ends."""


class MissingExtraError(Error, ImportError):
    """A package from one of the optional extras is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into a message that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        wanted = "'cpu' or 'gpu'" if error.name == "onnxruntime" else repr(extra)
        raise MissingExtraError(
            f"{error.name} is not installed; install cfx-runtime with the {wanted} extra"
        ) from error


def unknown_name(kind: str, name: object, known: Collection[str]) -> InputError:
    by_folded_name = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(str(name).casefold(), by_folded_name, n=1)
    if close:
        return InputError(f"unknown {kind} {name!r}; did you mean {by_folded_name[close[0]]!r}?")
    listed = ", ".join(list(known)[:12]) + (", ..." if len(known) > 12 else "")
    return InputError(f"unknown {kind} {name!r}; choose from {listed}")


def check_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    """Raise `unknown_name` for the first of `names` that is not among the `known`."""
    for name in names:
        if name not in known:
            raise unknown_name(kind, name, known)
