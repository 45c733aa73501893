"""A CounTEX run with the embeddings behind it, so that a study can vary one of its parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from cfx_export.assembly import assemble
from cfx_export.methods.countex.method import plan_from_features
from cfx_export.search.plans import Choices
from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.explainer import open_explainer
from cfx_runtime.inputs.images import Reading
from cfx_training.countex.activation_vectors import svm_directions
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.embeddings import readable
from cfx_training.countex.split_model import SplitModel
from cfx_training.countex.stored import CountexRun, Vocabulary
from cfx_training.data.data_sets import Split
from cfx_training.evaluation.attributes import AttributeTable
from cfx_training.evaluation.subjects import other_targets
from cfx_training.runs import read_run
from cfx_training.user_model.loading.specs import load_classifier

_EXAMPLES_OF_A_SIDE = 100


def embedded(
    split: Split, classifier: str, space: ClipSpace, archives: Sequence[Path]
) -> tuple[Tensor, Tensor]:
    """The classifier's features and CLIP's embeddings of each image."""
    reading = Reading("apply")  # Every run here has a head that cfx fitted.
    split, keys = readable(split, reading)
    images = dict(zip(keys, split.images, strict=True))
    features = embeddings = space.of_images(images, archives, reading)
    if classifier != "linear":
        split_model = SplitModel.of_classifier(load_classifier(classifier, split), (), refit=True)
        features = split_model.pooled_embedder().all(images, archives, unit=False)
    return torch.stack([features[k] for k in keys]), torch.stack([embeddings[k] for k in keys])


@dataclass
class ConceptModel:
    """Every search asks the run's held-out images for the same random other classes."""

    folder: Path
    classifier: str
    train: Split
    table: AttributeTable
    archives: Sequence[Path]

    def __post_init__(self) -> None:
        stored = read_run(self.folder)
        self.index, self.run = stored.index, CountexRun.read(stored)
        self.vocabulary, self.space = Vocabulary.read(stored)
        self.features, self.embeddings = embedded(
            self.train, self.classifier, self.space, self.archives
        )

    @cached_property
    def truth(self) -> NDArray[Any]:
        return self.table.aligned(self.index.classes, self.run.concepts)

    @cached_property
    def targets(self) -> list[int]:
        sources = self.run.top(self.run.held_out).argmax(1).tolist()
        return other_targets(sources, range(len(self.index.classes)), seed=0)

    @torch.no_grad()
    def search(self, method: str, rule: str, **changes: Any) -> list[Explanation]:
        """`changes` replace parts of the run. The graphs are the product's, less f_bottom."""
        plan = plan_from_features(replace(self.run, **changes), self.index, Choices())
        bundle = assemble(plan, {method: plan.methods[method]()}, self.index)
        features = self.run.held_out.numpy()
        return open_explainer(bundle, "cpu").explain_features(
            features, self.targets, step_rule=rule
        )

    def cce(self, rows: Tensor | None = None, seed: int = 0) -> list[Explanation]:
        """A concept's examples are those of `rows` that CLIP ranks highest, and random others."""
        rows = torch.arange(len(self.features)) if rows is None else rows
        presence, count = (
            self.run.bank @ self.embeddings[rows].T,
            min(_EXAMPLES_OF_A_SIDE, len(rows) // 2),
        )
        sides = torch.zeros(presence.shape).scatter(1, presence.topk(count).indices, 1)
        lots = torch.rand(presence.shape, generator=torch.Generator().manual_seed(seed)) - sides
        sides.scatter_(1, lots.topk(count).indices, -1)
        directions = svm_directions(self.features[rows], sides)
        return self.search("cce", "sgd", cce=(self.run.concepts, directions))
