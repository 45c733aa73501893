"""Fit the short code by which an audit finds an error's nearest training images."""

from collections.abc import Sequence

import numpy as np

from cfx_runtime.array_maths import Floats
from cfx_runtime.similarity.index import Projection

_CODE_WIDTH = 256


def fit_projection(summaries: Floats, widths: Sequence[int]) -> Projection:
    """Their principal components, where each map has the same say. `widths` are the maps'."""
    centre = summaries.mean(0)
    centred = summaries - centre
    parts = np.split(centred, np.cumsum(widths)[:-1], 1)
    scales = np.concatenate([np.full(x.shape[1], 1 / (np.linalg.norm(x) + 1e-12)) for x in parts])
    components = np.linalg.svd(centred * scales.astype(np.float32), full_matrices=False)[2]
    axes = components[:_CODE_WIDTH].T * scales[:, None]
    return Projection(centre, (axes / abs(axes).max()).astype(np.float16))
