"""What only running a classifier on images tells: the size of its score, or its unused labels."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.inputs.images import Pixels
from cfx_training.data.data_sets import Split
from cfx_training.pixels import to_unit
from cfx_training.user_model.classifier import Classifier

log = logging.getLogger(__name__)

_IMAGES_FOR_A_SCORE, _IMAGES_FOR_LABELS = 64, 16
_IMAGES_AT_ONCE = 8
# A trained classifier gives a typical image about this: a probability of 98%.
_TYPICAL_LOGIT = 4


def calibrated(classifier: Classifier, images: Split) -> Classifier:
    decision = classifier.decision
    if decision.output == "score":
        unit = _unit(decision.score_logit(_outputs(classifier, images, _IMAGES_FOR_A_SCORE)))
        decision = replace(decision, unit=unit)
        log.info(f"probabilities stand for {decision.formula}")
    elif decision.multi_label:
        decision = replace(decision, unused=_unused(classifier, images))
    return replace(classifier, decision=decision)


def _unit(gaps: Tensor) -> float:
    """Searches aim in logits, and a raw score may be a thousandth or a million."""
    typical = float(gaps[gaps.isfinite() & (gaps != 0)].abs().median().nan_to_num(_TYPICAL_LOGIT))
    return float(f"{typical / _TYPICAL_LOGIT:.1g}")


def _unused(classifier: Classifier, images: Split) -> tuple[int, ...]:
    """A model shared between data sets keeps outputs for the labels that it never learnt."""
    outputs, names = _outputs(classifier, images, _IMAGES_FOR_LABELS), classifier.class_names()
    varies = (outputs != outputs[0]).any(0).tolist()
    unused = tuple(i for i, name in enumerate(names) if not (varies[i] and name.strip()))
    if len(unused) == len(names):
        return ()
    if unused:
        log.info(f"outputs {[*unused]} have no name or never vary, so none is a default target")
    return unused


@torch.no_grad()
def _outputs(classifier: Classifier, images: Split, count: int) -> Tensor:
    """For a sample of the images, and for one of noise, since all of them may be unreadable."""
    classifier.class_names()  # It finds the scores among the outputs, and checks them.
    random, preprocessing = np.random.default_rng(0), classifier.preprocessing
    white, dtype = preprocessing.white, preprocessing.dtype
    pictures: list[Pixels] = [random.integers(0, white + 1, preprocessing.shape, dtype)]
    for row in random.permutation(len(images))[:count].tolist():
        with suppress(InputError, MissingFileError):  # Reading the whole split reports it.
            pictures.append(preprocessing.apply(images.images[row]))
    batches = torch.from_numpy(np.stack(pictures)).split(_IMAGES_AT_ONCE)
    return torch.cat([classifier.network(to_unit(batch)) for batch in batches])
