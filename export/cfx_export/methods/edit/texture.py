"""The detail that a VAE loses from a photograph, less whatever stands out."""

from torch import Tensor
from torch.nn import functional

from cfx_training.clarity.networks import ClarityModel
from cfx_training.pixels import to_unit

_TIMES_THE_USUAL_ERROR = 2.5
# A reconstruction misplaces its own edges a little, and that is no flaw.
_SHARE_OF_AN_EDGE = 0.25
_RAMP_LEVELS = 4
_SURROUNDINGS = 13


def filling_in_torch(model: ClarityModel, pixels: Tensor, offset: Tensor | float = 0) -> Tensor:
    original = to_unit(pixels)
    start = model.encoder(original)
    filling: Tensor = model.decoder(start + offset)
    if model.size.for_photographs:
        return filling + ordinary_detail(model.decoder(start) * 255, original * 255) / 255
    return filling


def ordinary_detail(reconstruction: Tensor, original: Tensor) -> Tensor:
    """What to add to a decoded picture so that it has the original's texture. All are levels.

    Where the original departs from its reconstruction unusually far, as at a scratch, the detail
    gives way to the mean of its surroundings.
    """
    detail, grey = original - reconstruction, reconstruction.mean(1, keepdim=True)
    error = _blurred(detail.abs().mean(1, keepdim=True), 3)
    edges = _widened(grey) + _widened(-grey)
    usual = _TIMES_THE_USUAL_ERROR * error.mean((2, 3), keepdim=True) + _SHARE_OF_AN_EDGE * edges
    ordinary = 1 - _blurred(_widened(((error - usual) / _RAMP_LEVELS).clamp(0, 1)), 3)
    nearby = _blurred(detail * ordinary, _SURROUNDINGS) / (_blurred(ordinary, _SURROUNDINGS) + 0.01)
    return nearby + ordinary * (detail - nearby)


def _blurred(pictures: Tensor, size: int) -> Tensor:
    rows = functional.avg_pool2d(pictures, (size, 1), 1, (size // 2, 0), count_include_pad=False)
    return functional.avg_pool2d(rows, (1, size), 1, (0, size // 2), count_include_pad=False)


def _widened(pictures: Tensor) -> Tensor:
    return functional.max_pool2d(pictures, 5, 1, 2)
