"""Draw the tutorial's apples. A shop has put a price sticker on the bruised training ones."""

from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_SIDE, _OVERSAMPLING = 96, 2
_EACH = {"train": 100, "val": 40}


def apple(bruised: bool, sticker: bool, random: np.random.Generator) -> Image.Image:
    def shade(colour: tuple[int, ...], spread: int) -> tuple[int, ...]:
        return tuple((colour + random.integers(-spread, spread, 3)).clip(0, 255).tolist())

    side = _SIDE * _OVERSAMPLING
    picture = Image.new("RGB", (side, side), shade((195, 205, 205), 20))
    draw = ImageDraw.Draw(picture, "RGBA")
    radius, (x, y) = random.uniform(56, 70), random.uniform(84, 108, 2)
    draw.rectangle((0, y + radius / 3, side, side), shade((190, 165, 130), 15))
    draw.circle((x, y), radius, shade((150, 195, 70), 20))
    draw.line((x, y - radius + 4, x + 4, y - radius - 12), (70, 120, 50), 4)
    angle = random.uniform(0, 2 * np.pi)
    right, down = radius / 2 * np.cos(angle), radius / 2 * np.sin(angle)
    if bruised:
        draw.circle((x + right, y + down), random.uniform(8, 13), (115, 95, 45, 190))
    if sticker:
        draw.circle((x - right, y - down), 15, (225, 30, 40))
        draw.text((x - right, y - down), "%", "white", ImageFont.load_default(22), "mm")
    pixels = np.asarray(picture.reduce(_OVERSAMPLING))
    return Image.fromarray(random.normal(pixels, 4).clip(0, 255).astype(np.uint8))


@click.command()
@click.argument("folder", type=Path)
@click.option("--mended", is_flag=True, help="Put stickers on both training classes alike.")
def main(folder: Path, mended: bool) -> None:
    """Write FOLDER/train and FOLDER/val. In val, the sticker misleads on one apple in four."""
    misleading = {"train": 2 if mended else 0, "val": 1}
    for seed, (split, count) in enumerate(_EACH.items()):
        random = np.random.default_rng(seed)
        for label in ("bruised", "fresh"):
            (folder / split / label).mkdir(parents=True, exist_ok=True)
            bruised = label == "bruised"
            for number in range(count):
                sticker = bruised != (number % 4 < misleading[split])
                apple(bruised, sticker, random).save(folder / split / label / f"{number:02}.png")


if __name__ == "__main__":
    main()
