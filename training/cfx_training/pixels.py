"""Between pixels and the floats that networks take."""

import torch
from torch import Tensor


def to_unit(pixels: Tensor) -> Tensor:
    """uint8 or uint16 [N, H, W, C] to floats in 0..1, [N, C, H, W]."""
    return pixels.permute(0, 3, 1, 2).float() / torch.iinfo(pixels.dtype).max


def to_pixels(images: Tensor) -> Tensor:
    return (images * 255).round().to(torch.uint8).permute(0, 2, 3, 1)
