"""`python -m reproduce.clips`: what each measured CLIP costs, and what it knows of birds' parts."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

import click
import numpy as np
import timm
import torch
from torch import Tensor

from cfx_runtime.inputs.images import Reading
from cfx_runtime.markdown_tables import Cell
from cfx_training.countex.clip import OPENAI_CLIP, SIGLIP
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.concepts import Concept, Prompts, concept_bank
from cfx_training.countex.embeddings import readable
from cfx_training.data.sources import read_data
from cfx_training.evaluation.attributes import AttributeTable, read_attributes
from reproduce.costs import timed, use_one_core
from reproduce.page import Page, page_option

CLIPS = {"SigLIP": SIGLIP, "ViT-B/32": OPENAI_CLIP}
BIRD_TEMPLATE, BIRD_NEUTRAL = "A photo of a bird containing {}", "A photo of a bird"

clips_option = click.option(
    "--clip", "clips", type=click.Choice(CLIPS), multiple=True, default=[*CLIPS]
)

_TOP, _BATCH, _ROUNDS = 3, 4, 3


@click.command(context_settings={"show_default": True})
@click.argument("birds", type=Path)
@click.option("--per-class", default=10, help="How many photographs of each class to embed.")
@clips_option
@page_option
@torch.no_grad()
def main(birds: Path, per_class: int, clips: Sequence[str], page: Path) -> None:
    """BIRDS may be CUB. `--clip` chooses which CLIPs embed its photographs."""
    use_one_core()
    table, train = read_attributes(birds), read_data(birds).train
    classes = sorted({str(label) for label in train.labels or ()})
    labels = train.indices(classes)
    chosen = [
        int(row) for n in range(len(classes)) for row in np.flatnonzero(labels == n)[:per_class]
    ]
    sample, keys = readable(train.subset(chosen), Reading("apply"))
    members = torch.eye(len(classes))[sample.indices(classes)].T
    spaces = {name: ClipSpace(spec) for name, spec in CLIPS.items()}
    Page(page).table("clips costs", [_costs(name, space) for name, space in spaces.items()])
    rows = []
    for name in clips:
        space = spaces[name]
        known = space.of_images(dict(zip(keys, sample.images, strict=True)), (), Reading("apply"))
        means = members @ torch.stack([known[key] for key in keys]) / members.sum(1, keepdim=True)
        about: dict[str, Cell] = {"CLIP": name}
        rows.append(about | _confirmed(space, means, classes, table))
    Page(page).table("clips birds", rows)


def _costs(name: str, space: ClipSpace) -> dict[str, Cell]:
    """In passes of one image through ResNet18, which is in PyTorch too."""
    resnet, images = timm.create_model("resnet18").eval(), torch.rand(_BATCH, 3, 224, 224)
    of_images, of_prompts = [], []
    for _ in range(_ROUNDS):
        prediction = timed(resnet, images)[1]
        of_images.append(timed(space.clip.image_encoder.network, images)[1] / prediction)
        of_prompts.append(timed(space.clip.encode_text, [BIRD_NEUTRAL] * _BATCH)[1] / prediction)
    return {
        "CLIP": name,
        "cost of an image": f"{median(of_images):.1f}",
        "cost of a prompt": f"{median(of_prompts):.1f}",
        "weights, MB": sum(each.nbytes for each in space.clip.model.parameters()) // 10**6,
    }


def _confirmed(
    space: ClipSpace, means: Tensor, classes: Sequence[str], table: AttributeTable
) -> dict[str, Cell]:
    """Of the attributes that most set each class's mean embedding apart, those in the table."""
    concepts = [Concept(name) for name in table.attributes]
    bank = concept_bank(space, concepts, Prompts(BIRD_NEUTRAL, {"": BIRD_TEMPLATE}))
    top = ((means - means.mean(0)) @ (bank - bank.mean(0)).T).topk(_TOP).indices.numpy()
    truth = table.aligned(classes, table.attributes) == 1
    # CUB's names run "yellow belly color", so the first word is the colour.
    colours = np.array([x.split()[0] if x.endswith("color") else "" for x in table.attributes])
    is_colour = colours != ""
    on_any_part = truth @ (colours[:, None] == colours)
    exact, loose = (np.take_along_axis(each, top, 1) for each in (truth, on_any_part))
    return {
        "top attributes confirmed": f"{exact.mean():.0%} of {exact.size}",
        "colours: on that part": f"{exact[is_colour[top]].mean():.0%} of {is_colour[top].sum()}",
        "on any part": f"{loose[is_colour[top]].mean():.0%}",
        "by chance": f"{truth[:, is_colour].mean():.0%}, {on_any_part[:, is_colour].mean():.0%}",
    }


if __name__ == "__main__":
    main()
