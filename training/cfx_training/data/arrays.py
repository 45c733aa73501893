"""Data sets held in arrays: IDX files and `.npz` archives."""

import gzip
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.inputs.images import open_image
from cfx_training.data.data_sets import Data, Split

_IDX_UINT8 = b"\0\0\x08"


def idx_image_files(folder: Path) -> dict[bool, Path]:
    """The folder's IDX image files, keyed on whether they are for training."""
    files = [path for path in sorted(folder.glob("*images*ubyte*")) if path.is_file()]
    found: dict[bool, Path] = {}
    for path in files:
        is_training = not any(word in path.name for word in ("t10k", "test", "val"))
        other = found.setdefault(is_training, path)
        if other.name.removesuffix(".gz") != path.name.removesuffix(".gz"):
            raise InputError(f"{folder} has both {other.name} and {path.name}; keep one data set")
    return found


def read_idx_folder(folder: Path) -> Data:
    splits = {}
    for training, images in idx_image_files(folder).items():
        labels = sorted(folder.glob(f"{images.name.partition('images')[0]}labels*ubyte*"))
        if not labels:
            raise MissingFileError(f"{images} has no IDX labels file beside it")
        splits[training] = array_split(_read_idx(images), _read_idx(labels[0]), images)
    if True not in splits:
        raise MissingFileError(f"{folder} has IDX test images but no training images")
    return Data(splits[True], splits.get(False))


def read_npz(path: Path, required: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not an .npz archive of plain arrays") from error
    for name in required:
        if name not in arrays:
            raise InputError(f"{path} has no array named {name!r}; it has {', '.join(arrays)}")
    return arrays


def array_split(images: NDArray[Any], labels: NDArray[Any] | None, where: object) -> Split:
    if images.ndim not in (3, 4) or not len(images):
        raise InputError(f"{where}: images must be (N, H, W) or (N, H, W, C), not {images.shape}")
    try:
        open_image(images[0])
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
    if labels is None:
        return Split(list(images), None)
    if labels.shape not in ((len(images),), (len(images), 1)):
        raise InputError(f"{where}: {len(images)} images need one label each, not {labels.shape}")
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all() or (labels != labels.round()).any():
            raise InputError(f"{where}: labels must be names or whole numbers, without NaN")
        labels = labels.astype(np.int64)
    return Split(list(images), labels.reshape(-1).astype(str).tolist())


def _read_idx(path: Path) -> NDArray[np.uint8]:
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if not raw.startswith(_IDX_UINT8):
            raise ValueError("it does not start like one")
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (ValueError, IndexError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is not a whole IDX file of bytes: {error}") from error
