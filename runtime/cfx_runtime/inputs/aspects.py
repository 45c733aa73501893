"""Bring a picture to other proportions without distorting it. Sizes are (width, height)."""

from typing import Literal

from cfx_runtime.inputs.views import ExactBox

Aspect = Literal["crop", "pad"]
Rounding = Literal["nearest", "down"]
Size = tuple[int, int]


def margin(spare: int, rounding: Rounding | None) -> int:
    """How many of the `spare` pixels come before something centred. A tie goes to the even one."""
    return spare // 2 if rounding == "down" else round(spare / 2)


def contained(size: Size, within: Size) -> Size:
    """The largest size of the same proportions that fits."""
    (width, height), (most_across, most_down) = size, within
    if width * most_down > height * most_across:
        return most_across, max(1, round(height / width * most_across))
    return max(1, round(width / height * most_down)), most_down


def centre_part(size: Size, like: Size, rounding: Rounding | None) -> ExactBox:
    """The largest box with the proportions of `like`. Without a rounding, it cuts pixels in two."""
    width, height = size
    if rounding:
        across, down = contained(like, size)
        left, top = margin(width - across, rounding), margin(height - down, rounding)
        return left, top, left + across, top + down
    ratio = like[0] / like[1]
    is_wider = width * like[1] > height * like[0]
    length, depth = (ratio * height, height) if is_wider else (width, min(height, width / ratio))
    x, y = (width - length) / 2, (height - depth) / 2
    return x, y, x + length, y + depth
