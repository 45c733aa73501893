"""Ways in which a picture gets copied."""

import io
from collections.abc import Callable

from PIL import Image


def _saved(picture: Image.Image, quality: int = 75) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def _scaled(picture: Image.Image, share: float) -> Image.Image:
    return picture.resize((round(picture.width * share), round(picture.height * share)))


COPIES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "half the size": lambda x: _saved(_scaled(x, 0.5)),
    "darker": lambda x: _saved(x.point(lambda level: level // 2)),
    "gamma 1.6": lambda x: _saved(x.point(lambda level: round(255 * (level / 255) ** 1.6))),
    "JPEG 30": lambda x: _saved(x, 30),
    "smaller, darker, JPEG 60": lambda x: _saved(
        _scaled(x, 0.6).point(lambda level: level * 7 // 10), 60
    ),
    "half, JPEG 30": lambda x: _saved(_scaled(x, 0.5), 30),
    "mirrored": lambda x: _saved(x.transpose(Image.Transpose.FLIP_LEFT_RIGHT)),
    "quarter-turned": lambda x: _saved(x.transpose(Image.Transpose.ROTATE_90)),
}
