"""Held-out pictures by what a model says of them, and the tiles' true flaws."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import cfx_runtime as cfx

_NEAR = 6


def called(explainer: cfx.Explainer, data: Path, label: str, rightly: bool = True) -> list[Path]:
    files = sorted((data / "val" / label).iterdir())
    are_right = explainer.predict(files).argmax(1) == explainer.classes.index(label)
    return [file for file, is_right in zip(files, are_right, strict=True) if is_right == rightly]


def true_flaw(data: Path, tile: Path) -> NDArray[np.bool_]:
    return np.asarray(Image.open(data / "tile-masks" / f"{tile.stem}.png").convert("L")) > 127


def points_at(plane: NDArray[np.generic] | None, flaw: NDArray[np.bool_]) -> bool:
    if plane is None or not flaw.any():
        return False
    apart = np.argwhere(flaw) - np.unravel_index(plane.argmax(), plane.shape)
    return bool(np.hypot(*apart.T).min() <= _NEAR)
