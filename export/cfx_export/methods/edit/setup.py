"""What the export settles about a run's edits, from its held-out images."""

from dataclasses import replace

import torch

from cfx_export.methods.clarity.latents import LatentsInTorch
from cfx_export.methods.edit.cells import Cells
from cfx_runtime.progress import progress
from cfx_training.clarity.stored import ClarityRun

# A filling is asked for this much more log-odds than its mask, which leaves cells to spare.
SPARE = 2.2
# Until the mask grows, the score lies this far below the classifier's margin.
UNSETTLED = 1000.0
# Lets a cell that the gradient overlooks be taken in the end.
LEAST_GAIN = 1e-3
# Without a gradient, the cells share this much by the size of their difference.
BLIND_GAIN = 15.0
_PHOTOGRAPHS_REACH = 3
_MOST_MEASURED = 200
# Large pictures are classified fastest when a few at a time stay in the cache.
_CHUNK = 4


class Setup:
    """`usual` is the log-odds that the classifier has for one in four of the held-out images.

    No edit is asked for more, since some classifiers are never sure.
    """

    def __init__(self, run: ClarityRun, follows_the_classifier: bool) -> None:
        size, classify = run.model.size, LatentsInTorch(_by_graph(run)).prediction
        self.follows, self.photographs = follows_the_classifier, size.for_photographs
        self.cells = Cells(*size.image_shape[:2], _PHOTOGRAPHS_REACH if self.photographs else 1)
        measured = run.held_out[:_MOST_MEASURED]
        predictions = [*map(classify, progress(measured.split(_CHUNK), "classifying"))]
        p = torch.cat([prediction.probabilities for prediction in predictions])
        confidences = p.maximum(1 - p) if run.multi_label else p.amax(1)
        self.usual = float(confidences.logit(1e-6).quantile(0.75))
        self.sizes = [size.latent, self.cells.count, 1, 1]


def _by_graph(run: ClarityRun) -> ClarityRun:
    """With the classifier's ONNX copy, which runs faster than its PyTorch program."""
    if run.classifier is None:
        return run
    network = replace(run.classifier.network, program=None)
    return replace(run, classifier=replace(run.classifier, network=network))
