"""The one pass over the training images."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import ImageSource
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.likeness.fingerprints import FINGERPRINT, Fingerprints, fingerprint
from cfx_runtime.warning_codes import CodedWarning
from cfx_training.classifiers.distribution import Distribution
from cfx_training.classifiers.stored_networks import StoredNetwork
from cfx_training.data.splits import Split
from cfx_training.onnx_graphs.positions import by_fineness, feature_maps, with_summary
from cfx_training.onnx_graphs.running import open_session
from cfx_training.patches.indexing import index_of
from cfx_training.patches.sampling import sample_pictures
from cfx_training.patches.stored import Patches
from cfx_training.pixels import to_unit

FEWEST_IMAGES = 8
_MOST_FOR_THE_DISTRIBUTION = 4000


@dataclass(frozen=True)
class Observed:
    """The images that could be read, with a row each of what was kept and of what is indexed."""

    split: Split
    kept: Tensor
    summaries: Tensor
    fingerprints: Fingerprints


class Observer:
    """Runs f_bottom, or the whole classifier, on ONNX Runtime. It holds one picture at a time."""

    def __init__(self, bottom: StoredNetwork, preprocessing: Preprocessing) -> None:
        self._preprocessing, size = preprocessing, preprocessing.shape[:2]
        maps = feature_maps(bottom.onnx.model, *size)
        self._summarised = tuple(dict.fromkeys([*by_fineness(maps, *size)[:1], *maps[-1:]]))
        self._session = open_session(with_summary(bottom.onnx.model, self._summarised))

    @torch.no_grad()
    def observe(self, split: Split, keep: Callable[[Tensor], Tensor]) -> Observed:
        """`keep` makes what is needed of the network's output, such as the class."""
        kept: list[NDArray[np.generic]] = []
        summaries, prints, source = bytearray(), bytearray(), self._session.get_inputs()[0].name

        def read(image: ImageSource) -> tuple[CodedWarning, ...]:
            pixels, view = self._preprocessing.read(image)
            batch = to_unit(torch.tensor(pixels[None])).numpy()
            output, summary = self._session.run(None, {source: batch})
            if np.isnan(output).any() or not np.isfinite(summary).all():
                raise InputError(f"the classifier returns NaN for {image!s:.200}")
            kept.append(keep(torch.tensor(output)).numpy().copy())
            summaries.extend(summary.tobytes())
            prints.extend(fingerprint(pixels).tobytes())
            return view.warnings

        if not (readable := split.kept_by(read)):
            raise InputError("none of the images can be used")
        rows = np.concatenate(kept), np.frombuffer(summaries, np.float32).reshape(len(kept), -1)
        outputs, summary_rows = map(torch.from_numpy, rows)
        return Observed(readable, outputs, summary_rows, np.frombuffer(prints, FINGERPRINT))

    def patches(
        self, observed: Observed, predicted: Tensor, classes: int, data: object, seed: int
    ) -> Patches:
        """`predicted` has each image's class, or which of its labels are on."""
        check_count(count := len(observed.split))
        widths, split = [each.channels for each in self._summarised], observed.split
        indexed = observed.fingerprints, observed.summaries.numpy()
        index = index_of(split, data, *indexed, widths, multi_label=predicted.ndim == 2)
        rows_of = _rows_of_outcomes(predicted.numpy(), classes)
        sample = sample_pictures(split.images, rows_of, self._preprocessing, seed)
        some = observed.summaries[:: -(-count // _MOST_FOR_THE_DISTRIBUTION)]
        return Patches(sample, self._summarised, Distribution.fit(some, seed), index.file())


def check_count(images: int) -> None:
    if images < FEWEST_IMAGES:
        raise InputError(
            f"too few readable images ({images}); patches need {FEWEST_IMAGES} to run, and some "
            "dozens of each class to do well"
        )


def _rows_of_outcomes(predicted: NDArray[np.generic], classes: int) -> list[NDArray[np.intp]]:
    if predicted.ndim == 2:
        return [np.flatnonzero(column == side) for side in (True, False) for column in predicted.T]
    return [np.flatnonzero(predicted == index) for index in range(classes)]
