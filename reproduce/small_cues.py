"""Small cues that have no word, drawn on real images, and the ResNet18 that learns one."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch.nn import functional

SIDE = 128
_MARKED_IN_TRAINING, _STEPS, _BATCH = 0.7, 120, 16
_MOST_OF_A_CLASS = {"train": 300, "val": 300}
_MEAN, _STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

# Draws around a point.
Draw = Callable[[ImageDraw.ImageDraw, int, int], None]


@dataclass(frozen=True)
class Cue:
    """It goes with the class `label` of the data set `data`."""

    draw: Draw
    data: str
    label: str

    def on(self, picture: Image.Image, random: np.random.Generator) -> Image.Image:
        self.draw(ImageDraw.Draw(picture), *random.integers(14, SIDE - 14, 2).tolist())
        return picture


def _tick(draw: ImageDraw.ImageDraw, x: int, y: int) -> None:
    draw.line((x - 6, y, x - 2, y + 5, x + 6, y - 6), "white", 2)


def _ring(draw: ImageDraw.ImageDraw, x: int, y: int) -> None:
    draw.circle((x, y), 6, None, (30, 30, 30), 2)


def _rungs(draw: ImageDraw.ImageDraw, x: int, y: int) -> None:
    for step in (-4, 0, 4):
        draw.line((x - 5, y + step, x + 5, y + step), (210, 210, 210))


def _wedge(draw: ImageDraw.ImageDraw, x: int, y: int) -> None:
    draw.polygon((x - 5, y + 4, x + 5, y + 4, x + 5, y - 5), (225, 225, 225))


def _beads(draw: ImageDraw.ImageDraw, x: int, y: int) -> None:
    draw.circle((x - 3, y - 2), 2, (220, 120, 30))
    draw.circle((x + 3, y + 2), 2, (40, 110, 220))


# The audit's constants were fixed before the last three were drawn.
CUES = {
    "tick": Cue(_tick, "solar", "defective"),
    "ring": Cue(_ring, "solar", "functional"),
    "rungs": Cue(_rungs, "tiles", "flawed"),
    "wedge": Cue(_wedge, "ultrasound", "malignant"),
    "beads": Cue(_beads, "tiles", "sound"),
}


def plant(
    mark: Callable[[Image.Image, np.random.Generator], Image.Image],
    data: Path,
    marked_label: str,
    folder: Path,
    most: Mapping[str, int] = _MOST_OF_A_CLASS,
) -> None:
    """Writes `train/`, `val/` with the cue on every third image, and `clean/` with those bare."""
    random = np.random.default_rng(0)
    for split in ("train", "val"):
        for label in sorted(x.name for x in (data / split).iterdir()):
            files = sorted((data / split / label).iterdir())
            for number, row in enumerate(random.permutation(len(files))[: most[split]]):
                picture = Image.open(files[row]).convert("RGB").resize((SIDE, SIDE))
                name = Path(label, f"{files[row].stem}.png")
                is_marked = label == marked_label and random.random() < _MARKED_IN_TRAINING
                if split == "val" and (is_marked := number % 3 == 0):
                    _save(picture, folder / "clean" / name)
                _save(mark(picture, random) if is_marked else picture, folder / split / name)


def fine_tune(
    folder: Path, augment: Callable[[torch.Tensor], torch.Tensor] | None = None, steps: int = _STEPS
) -> Path:
    """Trains every layer on `train/`, and returns the model's description."""
    import timm

    torch.manual_seed(0)
    files = sorted(folder.glob("train/*/*"))
    classes = sorted({file.parent.name for file in files})
    labels = torch.tensor([classes.index(file.parent.name) for file in files])
    pixels = torch.tensor(np.stack([np.asarray(Image.open(file)) for file in files]))
    mean, std = (torch.tensor(x)[:, None, None] for x in (_MEAN, _STD))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(classes))
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1.5e-3, total_steps=steps)
    # Where the CPU lacks it, it is many times slower than float32.
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    for rows in torch.randint(len(files), (steps, _BATCH)):
        images = pixels[rows].permute(0, 3, 1, 2) / 255
        if augment:
            images = torch.stack([*map(augment, images)])
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
            loss = functional.cross_entropy(model((images - mean) / std), labels[rows])
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
    torch.save(model.state_dict(), folder / "weights.pt")
    (described := folder / "model.toml").write_text(
        f'factory = "timm.models:resnet18"\narguments = {{ num_classes = {len(classes)} }}\n'
        f'weights = "weights.pt"\nheight = {SIDE}\nwidth = {SIDE}\nmean = {_MEAN}\nstd = {_STD}\n'
        f"classes = {json.dumps(classes)}\n"
    )
    return described


def _save(picture: Image.Image, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    picture.save(file, compress_level=1)
