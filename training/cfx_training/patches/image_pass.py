"""The pass over the training images. Each is read for its digest, and a sample is classified."""

import itertools
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfx_runtime.adjustments.class_measures import ClassMeasures
from cfx_runtime.adjustments.controls import measure
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import ImageSource
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.patches.bank import DONORS
from cfx_runtime.similarity.digests import DIGEST, Digests, digest
from cfx_runtime.similarity.index import index_file
from cfx_runtime.warning_codes import CodedWarning
from cfx_training.data.data_sets import Split
from cfx_training.patches.projection import fit_projection
from cfx_training.patches.sampling import sample_pictures
from cfx_training.patches.stored import Patches
from cfx_training.pixels import to_unit
from cfx_training.user_model.accuracy import class_indices
from cfx_training.user_model.distribution import Distribution
from cfx_training.user_model.onnx_graphs.executing import open_session
from cfx_training.user_model.onnx_graphs.positions import by_fineness, feature_maps, with_summary
from cfx_training.user_model.storing.stored_networks import StoredNetwork

FEWEST_IMAGES = 8
_MOST_FOR_THE_DISTRIBUTION = 4000
_SAMPLE, _LARGEST_SAMPLE, _MOST_OF_A_LABEL = 2000, 10_000, 200


@dataclass(frozen=True)
class Observed:
    """The classified images, with a row in each field. Only `digests` are of all images."""

    split: Split
    kept: Tensor
    summaries: Tensor
    measures: list[dict[str, float]]
    digests: Digests


class Observer:
    """Runs f_bottom, or the whole classifier, on ONNX Runtime. It holds one picture at a time."""

    def __init__(self, bottom: StoredNetwork, preprocessing: Preprocessing) -> None:
        self._preprocessing, size = preprocessing, preprocessing.shape[:2]
        maps = feature_maps(bottom.onnx.model, *size)
        self._summarised = tuple(dict.fromkeys([*by_fineness(maps, *size)[:1], *maps[-1:]]))
        self._session = open_session(with_summary(bottom.onnx.model, self._summarised))

    @torch.no_grad()
    def observe(
        self, split: Split, keep: Callable[[Tensor], Tensor], only: Container[int] | None = None
    ) -> Observed:
        """`keep` makes what is needed of the network's output, such as the class.

        Every image is read. With `only`, just those rows are classified.
        """
        rows, classified, measures = itertools.count(), [], []
        kept: list[NDArray[np.generic]] = []
        summaries, digests, source = bytearray(), bytearray(), self._session.get_inputs()[0].name

        def read(image: ImageSource) -> tuple[CodedWarning, ...]:
            row = next(rows)
            pixels, view = self._preprocessing.read(image)
            digests.extend(digest(pixels))
            if only is not None and row not in only:
                return view.warnings
            batch = to_unit(torch.tensor(pixels[None])).numpy()
            output, summary = self._session.run(None, {source: batch})
            if np.isnan(output).any() or not np.isfinite(summary).all():
                raise InputError(f"the classifier returns NaN for {image!s:.200}")
            kept.append(keep(torch.tensor(output)).numpy().copy())
            summaries.extend(summary.tobytes())
            measures.append(measure(pixels))
            classified.append(row)
            return view.warnings

        split.kept_by(read)
        if not classified:
            raise InputError("none of the images can be used")
        return Observed(
            split.subset(classified),
            torch.from_numpy(np.concatenate(kept)),
            torch.from_numpy(np.frombuffer(summaries, np.float32).reshape(len(kept), -1)),
            measures,
            np.frombuffer(digests, DIGEST),
        )

    def observe_sample(
        self, split: Split, predicted: Callable[[Tensor], Tensor], classes: int, seed: int
    ) -> Observed:
        """Random images, and enough of each rare class to copy from."""
        order = np.random.default_rng(seed).permutation(len(split)).tolist()
        rows = {*order[:_SAMPLE], *_of_each_label(split.labels or (), order)}
        observed = self.observe(split, predicted, rows)
        # Without labels, a rare class is found only by classifying more.
        end = 0 if split.labels else min(len(split), _LARGEST_SAMPLE)
        for further in np.array_split(order[_SAMPLE:end], max(1, end // _SAMPLE - 1)):
            counts = [*map(len, _rows_of_outcomes(observed.kept.numpy(), classes))]
            if len(further) < DONORS or min(counts) >= min(DONORS, _SAMPLE // len(counts)):
                break
            part = split.subset(sorted(further.tolist()))
            more = self.observe(part, predicted)
            observed = Observed(
                Split([*observed.split.images, *more.split.images], None),
                torch.cat([observed.kept, more.kept]),
                torch.cat([observed.summaries, more.summaries]),
                observed.measures + more.measures,
                observed.digests,
            )
        return observed

    def patches(
        self, observed: Observed, predicted: Tensor, classes: Sequence[str], seed: int
    ) -> Patches:
        """`predicted` has each image's class, or which of its labels are on."""
        count = len(observed.split)
        check_count(count)
        rows_of = _rows_of_outcomes(predicted.numpy(), len(classes))
        sample = sample_pictures(observed.split.images, rows_of, self._preprocessing, seed)
        some = observed.summaries[:: -(-count // _MOST_FOR_THE_DISTRIBUTION)]
        projection = fit_projection(some.numpy(), [each.channels for each in self._summarised])
        index = index_file(projection, observed.digests)
        measures = _class_measures(observed, predicted, classes)
        return Patches(sample, self._summarised, Distribution.fit(some, seed), index, measures)


def _class_measures(observed: Observed, predicted: Tensor, classes: Sequence[str]) -> ClassMeasures:
    """By label, where each is one of the model's classes, and otherwise by prediction."""
    truths, multi_label = class_indices(observed.split, classes), predicted.ndim == 2
    by_label = not multi_label and not isinstance(truths, InputError)
    rows_of = _rows_of_outcomes(np.array(truths) if by_label else predicted.numpy(), len(classes))
    return ClassMeasures.of(observed.measures, rows_of, by_label=by_label, multi_label=multi_label)


def check_count(images: int) -> None:
    if images < FEWEST_IMAGES:
        raise InputError(
            f"too few readable images ({images}); patches need {FEWEST_IMAGES} to run, and some "
            "dozens of each class to do well"
        )


def _of_each_label(labels: Sequence[str], order: Sequence[int]) -> list[int]:
    """The labels take turns, each with its rows in the given order."""
    if not labels:
        return []
    taken, turns = Counter[str](), []
    for row in order:
        taken[labels[row]] += 1
        if taken[labels[row]] <= _MOST_OF_A_LABEL:
            turns.append((taken[labels[row]], row))
    turns.sort(key=lambda turn: turn[0])
    return [row for _, row in turns[:_SAMPLE]]


def _rows_of_outcomes(predicted: NDArray[np.generic], classes: int) -> list[NDArray[np.intp]]:
    if predicted.ndim == 2:
        return [np.flatnonzero(column == side) for side in (True, False) for column in predicted.T]
    return [np.flatnonzero(predicted == index) for index in range(classes)]
