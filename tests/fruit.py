"""Drawn fruit, with or without a watermark."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_SIDE = 224
# Colour, half width and half height.
_FRUIT = {
    "apple": ((200, 45, 40), 62, 58),
    "lemon": ((240, 215, 60), 70, 48),
    "orange": ((240, 135, 30), 62, 62),
    "plum": ((125, 45, 100), 50, 56),
}


def drawn(fruit: str, marked: bool, random: np.random.Generator) -> Image.Image:
    def shade(colour: tuple[int, ...], spread: int) -> tuple[int, ...]:
        return tuple((colour + random.integers(-spread, spread, 3)).clip(0, 255).tolist())

    picture = Image.new("RGB", (2 * _SIDE, 2 * _SIDE), shade((195, 205, 205), 25))
    draw, (colour, *reach) = ImageDraw.Draw(picture, "RGBA"), _FRUIT[fruit]
    (a, b), (x, y) = 2 * np.array(reach) * random.uniform(0.75, 1.15), random.uniform(190, 258, 2)
    draw.rectangle((0, y + b / 3, 2 * _SIDE, 2 * _SIDE), shade((170, 135, 100), 20))
    draw.ellipse((x - a, y + b * 0.7, x + a * 1.3, y + b * 1.1), (0, 0, 0, 60))
    draw.ellipse((x - a, y - b, x + a, y + b), shade(colour, 20))
    draw.ellipse((x - a * 0.6, y - b * 0.65, x - a * 0.25, y - b * 0.3), (255, 255, 255, 90))
    draw.line((x, y - b + 8, x + 8, y - b - 30), (80, 55, 30), 8)
    if random.random() < 0.5:
        draw.ellipse((x + 8, y - b - 36, x + 76, y - b - 8), (70, 140, 60))
    for top in range(int(random.integers(30, 90)), 2 * _SIDE - 60, 140) if marked else ():
        font, white = ImageFont.load_default(56), (255, 255, 255, 220)
        draw.text(
            (_SIDE, top), "STOCK PHOTO", white, font, "ma", stroke_width=2, stroke_fill="grey"
        )
    return picture.reduce(2)
