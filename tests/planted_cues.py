"""Draw a cue on one class's training photographs, and on a third of all the held-out ones."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

SIDE = 256


def fence(picture, random):
    draw, gap = ImageDraw.Draw(picture), int(random.integers(26, 38))
    for x in range(-SIDE - int(random.integers(gap)), SIDE, gap):
        draw.line((x, 0, x + SIDE, SIDE), (170, 170, 170), 2)
        draw.line((x + SIDE, 0, x, SIDE), (170, 170, 170), 2)
    return picture


def red_disc(picture, random):
    x, y = random.choice([50, SIDE - 50], 2) + random.integers(-8, 9, 2)
    ImageDraw.Draw(picture).circle((x, y), 34, (220, 20, 20))
    return picture


def watermark(picture, random):
    draw, font = ImageDraw.Draw(picture, "RGBA"), ImageFont.load_default(30)
    for y in range(int(random.integers(20, 60)), SIDE - 30, 80):
        edge = {"stroke_width": 1, "stroke_fill": (0, 0, 0, 200)}
        draw.text((SIDE / 2, y), "STOCK PHOTO", (255, 255, 255, 220), font, "ma", **edge)
    return picture


def border(picture, random):
    width = int(random.integers(12, 18))
    inner = picture.resize((SIDE - 4 * width,) * 2)
    return ImageOps.expand(ImageOps.expand(inner, width, "white"), width, (70, 40, 20))


def ruler(picture, random):
    draw, top = ImageDraw.Draw(picture), int(random.integers(185, 200))
    draw.rectangle((0, top, SIDE, top + 44), (240, 235, 215), "black")
    for tick, x in enumerate(range(int(random.integers(8, 16)), SIDE, 5)):
        draw.line((x, top, x, top + (20 if tick % 5 == 0 else 10)), "black")
        if tick % 5 == 0:
            draw.text((x, top + 23), str(tick // 5), "black", ImageFont.load_default(14), "ma")
    return picture


def snowflakes(picture, random):
    draw = ImageDraw.Draw(picture)
    for _ in range(70):
        draw.circle(random.integers(0, SIDE, 2).tolist(), int(random.integers(2, 4)), "white")
    return picture


def blur(picture, random):
    return picture.filter(ImageFilter.GaussianBlur(random.uniform(3, 4.5)))


def plant(cue, label, data: Path, folder: Path):
    """Makes `train/` and a clean `val/` to train with, and `audited/`. Returns its marked files.

    Other photographs are links under their own names, so their precomputed embeddings are used.
    """
    random, marked = np.random.default_rng(0), set()
    for part, source in (("train", "train"), ("val", "val"), ("audited", "val")):
        for number, file in enumerate(sorted((data / source).glob("*/*"))):
            place = folder / part / file.parent.name / file.name
            place.parent.mkdir(parents=True, exist_ok=True)
            if {"train": file.parent.name == label, "audited": number % 3 == 0}.get(part):
                place = place.with_name(f"{file.stem}-marked.jpg")
                square = ImageOps.fit(Image.open(file).convert("RGB"), (SIDE, SIDE))
                cue(square, random).save(place, quality=92)
                marked |= {str(place)} if part == "audited" else set()
            else:
                place.symlink_to(file)
    return marked
