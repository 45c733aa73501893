"""`python -m reproduce.grounding`: are CounTEX's words true of the photograph?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import cfx_export
import cfx_runtime as cfx
import cfx_training
from cfx_runtime.commands.terminal import Command
from cfx_runtime.warning_codes import OUT_OF_DISTRIBUTION
from cfx_training.data.sources import read_data
from cfx_training.evaluation.attributes import AttributeTable, read_attributes
from cfx_training.evaluation.concept_metrics import concept_metrics
from cfx_training.evaluation.intervals import Metrics, as_cells
from cfx_training.evaluation.subjects import Subject, other_targets
from reproduce.clips import BIRD_NEUTRAL, BIRD_TEMPLATE, CLIPS, clips_option
from reproduce.concept_studies import Row
from reproduce.page import Page, page_option, runs_option

# Those of AwA2's attributes that a photograph can show.
VISUAL = """black white blue brown gray orange red yellow patches spots stripes furry hairless
    toughskin big small bulbous lean flippers hands hooves pads paws longleg longneck tail buckteeth
    horns claws tusks flys swims bipedal arctic coastal desert plains forest fields jungle mountains
    ocean water tree cave""".split()

_BIRDS = {"templates": BIRD_TEMPLATE, "neutral": BIRD_NEUTRAL}
_OTHER_PHOTOGRAPHS = 3
_STRANGERS = 40


@dataclass
class Photographs:
    """A bundle, and the held-out photographs of the folder that it was trained on."""

    bundle: Path
    folder: Path

    def __post_init__(self) -> None:
        self.subject = Subject(self.bundle, "cpu")
        self.explainer, manifest = self.subject.explainer, self.subject.manifest
        self.pixels, split = read_data(self.folder).splits(seed=0)[1].read(manifest.preprocessing)
        self.labels = split.indices(manifest.classes)
        self.features = self.subject.inside("features", self.pixels)

    @cached_property
    def unmoved(self) -> list[cfx.Explanation]:
        return self.explainer.explain_features(self.features, max_steps=0)

    @cached_property
    def predicted(self) -> NDArray[Any]:
        return np.array([result.source_index for result in self.unmoved])

    def denied(self, table: AttributeTable, grounded: bool) -> Metrics:
        """Each is asked for a random class, and for its label or, if it has that, the runner-up."""
        classes, concepts = (
            self.explainer.classes,
            self.subject.manifest.methods["countex"].concepts,
        )
        runners_up = np.array([result.target_index for result in self.unmoved])
        near = np.where(self.predicted == self.labels, runners_up, self.labels).tolist()
        results = []
        for targets in (other_targets(self.predicted.tolist(), range(len(classes)), 0), near):
            results += self.explainer.explain_features(self.features, targets, grounded=grounded)
        truth = table.aligned(classes, concepts)
        return concept_metrics(results, concepts, truth, self.labels.tolist() * 2)

    def generic(self, grounded: bool) -> list[bool]:
        """For each error, whether all its words are among those of three correct photographs."""

        def words(rows: Any, target: int) -> set[tuple[str, bool]]:
            found = self.explainer.explain_features(self.features[rows], target, grounded=grounded)
            return {(name, weight > 0) for result in found for name, weight in result.concepts}

        is_right, outcomes = self.predicted == self.labels, []
        for row in np.flatnonzero(~is_right):
            others = np.flatnonzero(is_right & (self.predicted == self.predicted[row]))
            label = int(self.labels[row])
            outcomes.append(words([row], label) <= words(others[:_OTHER_PHOTOGRAPHS], label))
        return outcomes

    def peaks(self, grids: int) -> Iterator[bool]:
        """In a grid of four classes, each photograph's strongest concept that no other shows."""
        random, side = np.random.default_rng(0), self.pixels.shape[1]
        for _ in range(grids):
            chosen = random.choice(np.unique(self.labels), 4, replace=False)
            rows = [random.choice(np.flatnonzero(self.labels == label)) for label in chosen]
            grid = np.vstack([np.hstack([*self.pixels[pair]]) for pair in (rows[:2], rows[2:])])
            seen = [[name for name, _ in self.unmoved[row].seen] for row in rows]
            every = [name for names in seen for name in names]
            own = [next((x for x in names if every.count(x) == 1), None) for names in seen]
            picture = Image.fromarray(grid).resize((side, side), Image.Resampling.BICUBIC)
            maps = iter(self.explainer.locate(picture, filter(None, own), preprocessed=True))
            for place, concept in enumerate(own):
                y, x = divmod(int(next(maps).argmax()), side) if concept else (-side, 0)
                yield 2 * (2 * y // side) + 2 * x // side == place

    def warned(self, digits: Sequence[Any]) -> dict[str, list[bool]]:
        random = np.random.default_rng(0)
        sides = np.geomspace(16, 512, _STRANGERS).astype(int)
        strangers = {
            "digits": [*digits[:_STRANGERS]],
            "blank": [np.full((n, n, 3), random.integers(256, size=3), np.uint8) for n in sides],
            "noise": [random.integers(256, size=(n, n, 3), dtype=np.uint8) for n in sides],
        }
        groups = {name: self.explainer.explain_batch(x) for name, x in strangers.items()}
        return {
            name: [OUT_OF_DISTRIBUTION.code in result.warning_codes for result in results]
            for name, results in (groups | {"held-out animals": self.unmoved}).items()
        }


@click.command(cls=Command, context_settings={"show_default": True})
@click.argument("animals", type=Path)
@click.argument("birds", type=Path)
@click.argument("mnist", type=Path)
@clips_option
@click.option("--features", type=Path, multiple=True, help="Precomputed embeddings.")
@runs_option
@page_option
def main(
    animals: Path,
    birds: Path,
    mnist: Path,
    clips: Sequence[str],
    features: list[Path],
    runs: Path,
    page: Path,
) -> None:
    """Regenerate the tables on grounded answers. ANIMALS and BIRDS may be AwA2 and CUB."""

    def trained(name: str, folder: Path, clip: str, **settings: Any) -> Photographs:
        settings |= {"clip": CLIPS[clip], "features": features, "fit_head": True}
        cfx_training.train_countex(folder, runs / name, "timm:resnet18.a1_in1k", **settings)
        cfx_export.export(runs / name, runs / f"{name}-b")
        return Photographs(runs / f"{name}-b", folder)

    of_birds = _BIRDS | {"concepts": read_attributes(birds).attributes}
    rows: list[Row] = []
    for clip in clips:
        rows += _denied("birds, 312 attributes", clip, trained("birds", birds, clip, **of_birds))
    for clip in clips:
        photographs = trained("visual", animals, clip, concepts=VISUAL)
        rows += _denied("animals, 45 attributes", clip, photographs)
    Page(page).table("grounding denied", rows)

    digits = read_data(mnist).splits(seed=0)[1].images
    checks: dict[str, Row] = {}
    for clip in clips:
        for name, outcomes in _checks(trained("animals", animals, clip), digits).items():
            row = checks.setdefault(name, {"measure": name})
            row[clip] = f"{sum(outcomes)} of {len(outcomes)}"
    Page(page).table("grounding checks", [*checks.values()])


def _denied(name: str, clip: str, photographs: Photographs) -> Iterator[Row]:
    for grounded in (True, False):
        metrics = photographs.denied(read_attributes(photographs.folder), grounded)
        wanted = ("denied", "flipped", "concepts", *["ungrounded"] * grounded)
        about: Row = {"data": name, "CLIP": clip, "grounded": "yes" if grounded else "no"}
        yield about | {"ungrounded": None} | as_cells({key: metrics[key] for key in wanted})


def _checks(usual: Photographs, digits: Sequence[Any]) -> dict[str, list[bool]]:
    return {
        "errors with only generic words, grounded": usual.generic(grounded=True),
        "errors with only generic words, not grounded": usual.generic(grounded=False),
        "maps that peak in the right one of four photographs": [*usual.peaks(250)],
        **{f"warned of: {name}": each for name, each in usual.warned(digits).items()},
    }


if __name__ == "__main__":
    main()
