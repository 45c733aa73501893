"""`python -m reproduce.peers.maps`: `evidence` beside pytorch-grad-cam, on the flawed tiles."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

import cfx_runtime as cfx
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.markdown_tables import Cell
from cfx_training.data.sources import read_data
from cfx_training.pixels import to_unit
from cfx_training.user_model.classifier import Normalised
from cfx_training.user_model.loading.specs import load_classifier
from reproduce.costs import prediction_seconds, timed, use_one_core
from reproduce.held_out import called, points_at, true_flaw
from reproduce.page import Page, page_option, runs_option
from reproduce.peers.models import check_same_model
from reproduce.peers.sheets import sheet

_FLAWED = "flawed"
_ON_A_SHEET = 8

Map = NDArray[np.float32]


@click.command()
@click.argument("data", type=Path)
@click.argument("model", type=Path)
@click.argument("bundle", type=Path)
@runs_option
@page_option
def main(data: Path, model: Path, bundle: Path, runs: Path, page: Path) -> None:
    """DATA holds tiles and tile-masks. BUNDLE is built from MODEL, which describes a ResNet."""
    use_one_core()
    explainer = cfx.load(bundle, device="cpu", threads=1)
    network = load_classifier(str(model), read_data(data / "tiles").train).network
    files = called(explainer, data / "tiles", _FLAWED)
    pictures = [np.asarray(Image.open(file).convert("RGB")) for file in files]
    flaws = [true_flaw(data, file) for file in files]
    check_same_model(explainer, network, pictures[:_ON_A_SHEET])
    index = explainer.classes.index(_FLAWED)
    tools: dict[str, Callable[[Pixels], Map]] = {
        "pytorch-grad-cam": _grad_cam(network, index, frozen=False),
        "the same, frozen": _grad_cam(network, index, frozen=True),
        "`evidence()`": partial(explainer.evidence, target=index),
    }
    maps: dict[str, list[Map]] = {name: [] for name in tools}
    costs: dict[str, list[float]] = {name: [] for name in tools}
    for picture in pictures:
        prediction = prediction_seconds(explainer, picture)
        for name, draw in tools.items():
            plane, seconds = timed(draw, picture)
            maps[name].append(plane)
            costs[name].append(seconds / prediction)
    rows: list[dict[str, Cell]] = [
        {
            "tool": name,
            "points at the flaw": f"{sum(map(points_at, maps[name], flaws))} of {len(files)}",
            "cost": median(costs[name]),
        }
        for name in tools
    ]
    Page(page).table("peers maps", rows)

    some = range(0, len(files), -(-len(files) // _ON_A_SHEET))
    drawn = {"original": [(pictures[row], "") for row in some]}
    drawn["true flaw"] = [(_tinted(pictures[row], flaws[row]), "") for row in some]
    for name, planes in maps.items():
        drawn[name.strip("`")] = [(_tinted(pictures[row], planes[row]), "") for row in some]
    sheet(drawn, 192).save(runs / "peers-maps.png")


def _grad_cam(network: Normalised, index: int, frozen: bool) -> Callable[[Pixels], Map]:
    """At the last block, as its README has it. With `frozen`, the backward pass stops there."""
    model = deepcopy(network.model).requires_grad_(not frozen)
    *_, last_block = model.get_submodule("layer4").children()
    cam = GradCAM(model, [last_block.requires_grad_()])

    def draw(picture: Pixels) -> Map:
        given = network.prepared(to_unit(torch.tensor(picture[None])))
        plane: Map = cam(given, [ClassifierOutputTarget(index)])[0]
        return plane

    return draw


def _tinted(picture: Pixels, plane: NDArray[np.generic]) -> Pixels:
    share = 0.6 * plane.astype(float)[..., None]
    tinted: Pixels = (picture * (1 - share) + share * (255, 0, 0)).astype(np.uint8)
    return tinted


if __name__ == "__main__":
    main()
