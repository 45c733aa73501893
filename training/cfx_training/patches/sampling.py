"""Choose the pictures that a run keeps, within a budget that the classes share."""

import io
import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.inputs.deep_files import png_file
from cfx_runtime.inputs.images import ImageSource, Pixels, without_grey_axis
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.limits import MAX_PATCH_BYTES
from cfx_runtime.patches.bank import DONORS, Bank
from cfx_runtime.progress import progress
from cfx_runtime.similarity.digests import digest, source_id

_MOST_OF_AN_OUTCOME, _MOST_USES = 200, 2000
# The export keeps the best of these.
_MOST_BYTES = 3 * MAX_PATCH_BYTES


def sample_pictures(
    images: Sequence[ImageSource],
    rows_of: Sequence[NDArray[np.intp]],
    preprocessing: Preprocessing,
    seed: int,
) -> Bank:
    """`rows_of` lists each outcome's images. They take turns, so a rare outcome keeps its own."""
    order = np.random.default_rng(seed).permutation(len(images))
    queues = [rows[order[rows].argsort()[:_MOST_OF_AN_OUTCOME]].tolist() for rows in rows_of]
    turns = [
        (outcome, row)
        for turn in zip_longest(*queues)
        for outcome, row in enumerate(turn)
        if row is not None
    ][: max(_MOST_USES, len(queues))]
    donors = sum(min(len(queue), DONORS) for queue in queues)
    exact = donors * math.prod(preprocessing.shape) <= MAX_PATCH_BYTES
    files, index_of, uses, size = list[bytes](), dict[int, int](), [], 0
    sources = []
    for outcome, row in progress(turns, "keeping pictures"):
        if row not in index_of and size < _MOST_BYTES:
            index_of[row] = len(files)
            pixels = preprocessing.apply(images[row])
            sources.append(source_id(digest(pixels)))
            files.append(encoded(pixels, exact))
            size += len(files[-1])
        if row in index_of:
            uses.append((outcome, index_of[row]))
    return Bank.of(sources, files, uses, [])


def encoded(pixels: Pixels, exact: bool) -> bytes:
    """JPEG has no 16 bits."""
    if exact or pixels.dtype == np.uint16:
        return png_file(without_grey_axis(pixels), compression=1)
    file = io.BytesIO()
    Image.fromarray(without_grey_axis(pixels)).save(file, "JPEG", quality=90, subsampling=0)
    return file.getvalue()
