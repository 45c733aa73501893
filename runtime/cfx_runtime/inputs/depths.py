"""Files of 16 bits whose data fills so little of that range that 8 bits cannot hold it."""

import re

import numpy as np
from PIL import Image

from cfx_runtime.inputs.blanks import BRIGHTEST_BLACK
from cfx_runtime.warning_codes import FEW_LEVELS, Warnings

# Pillow's names for how a file stores 16 bits a channel.
_DEEP_SAMPLES = re.compile(r";16[BLN]")
_HALF_THE_LEVELS = 128


def depth_warnings(image: Image.Image) -> Warnings:
    """Call it before loading, which cuts a colour file to 8 bits and forgets that it had more.

    A picture that is nearly black has its own warning.
    """
    if is_whole := image.mode.startswith("I"):
        levels = np.asarray(image)
        darkest, brightest = int(levels.min()) // 257, int(levels.max()) // 257
    elif any(_DEEP_SAMPLES.search(str(tile[3])) for tile in getattr(image, "tile", ())):
        levels = np.asarray(image.convert("RGB"))
        darkest, brightest = int(levels.min()), int(levels.max())
    else:
        return ()
    if brightest <= BRIGHTEST_BLACK or not 0 < brightest - darkest < _HALF_THE_LEVELS:
        return ()
    had_8_bits = is_whole and len(np.unique(levels)) <= brightest - darkest + 1
    return () if had_8_bits else (FEW_LEVELS,)
