"""Mine defect patches from a run's held-out images, and keep those that work on other images."""

import logging
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from cfx_export.methods.edit.defects import DefectPatch, DefectPatches, Places
from cfx_export.search import labels
from cfx_export.search.parts import Prediction
from cfx_runtime.bundle.declarations import LOWEST
from cfx_training.pixels import to_pixels, to_unit
from cfx_training.progress import progress

log = logging.getLogger(__name__)

# Large pictures are classified fastest when a few at a time stay in the cache.
CHUNK = 4
# A class needs defects if so many of its images lose it in their filling.
_SHARE_LOST = 0.25
_MOST_SOURCES, _MOST_FOR_A_CLASS, _BLEMISHES_AN_IMAGE = 24, 6, 3
_TRIALS, _SHARE_OF_TRIALS = 5, 0.75
# Of a blemish's strongest difference. Anything fainter is not part of it.
_FAINTEST = 0.15


def mine_defects(
    pixels: Tensor,
    predictions: Sequence[Prediction[Tensor]],
    filling_of: Callable[[Tensor], Tensor],
    prediction_of: Callable[[Tensor], Prediction[Tensor]],
) -> DefectPatches | None:
    """A defect gives its own image's filling the class back, and gives it to other images too.

    `predictions` are those for `pixels`, in chunks.
    """

    def leads(pictures: Tensor) -> Tensor:
        chunks = to_pixels(pictures.clamp(0, 1)).split(CHUNK)
        return torch.cat(
            [_leads(prediction_of(x)) for x in progress(chunks, "classifying fillings")]
        )

    def gained(defect: DefectPatch, rows: Tensor) -> Tensor:
        alone, trials = DefectPatches([defect], places, multi_label), to_unit(pixels[rows])
        choices = alone.constants_in_torch(trials, torch.ones_like(trials[:, :1]))[1][:, 0]
        # Which classes have defects is not known yet, so every trial starts from its filling.
        mended = fillings[rows]
        return leads(alone.filling_in_torch(choices, mended, mended, torch.zeros_like(rows)))

    places = Places(*pixels.shape[1:3])
    classes, multi_label = predictions[0].scores.shape[1], predictions[0].multi_label
    fillings = torch.cat([filling_of(chunk) for chunk in pixels.split(CHUNK)])
    had, keeps = torch.cat([*map(_leads, predictions)]) > 0, leads(fillings) > 0
    scored = dict[int, list[tuple[float, DefectPatch]]]()
    for row, outcome in progress(_sources(had, keeps)[:_MOST_SOURCES], "mining defect patches"):
        filling, others = fillings[[row]], (~had & ~keeps)[:, outcome].nonzero()[:_TRIALS, 0]
        blemishes = _blemishes(to_unit(pixels[[row]]) - filling)
        flaw = next((each for each in blemishes if leads(filling + each)[0, outcome] > 0), None)
        if flaw is None or not len(others):
            continue
        goal = labels.goal_in_torch(torch.tensor([[outcome]]), classes)[0]
        trials = gained(defect := _defect(flaw, filling, goal, places), others)[:, outcome]
        if (trials > 0).float().mean() >= _SHARE_OF_TRIALS:
            scored.setdefault(outcome, []).append((float(trials.median()), defect))
    ranked = (sorted(each, key=lambda pair: -pair[0]) for each in scored.values())
    if not (defects := [defect for each in ranked for _, defect in each[:_MOST_FOR_A_CLASS]]):
        return None
    log.info(f"edit keeps {len(defects)} patches of held-out images, which the VAE cannot draw")
    return DefectPatches(defects, places, multi_label)


def _leads(prediction: Prediction[Tensor]) -> Tensor:
    """Above 0 for the class, or the sides of labels, that the classifier says."""
    if prediction.multi_label:
        return labels.by_side(prediction).scores
    first, index = prediction.scores.max(1, keepdim=True)
    second = prediction.scores.scatter(1, index, LOWEST).amax(1, keepdim=True)
    return (prediction.scores - first).scatter(1, index, first - second)


def _sources(had: Tensor, keeps: Tensor) -> list[list[int]]:
    """The rows whose filling loses a class, with that class. The classes take turns."""
    lost = had & ~keeps
    lost &= lost.sum(0) >= _SHARE_LOST * had.sum(0)
    turns = lost.cumsum(0)[lost].argsort(stable=True)
    return lost.nonzero()[turns].tolist()


def _blemishes(residual: Tensor) -> Iterator[Tensor]:
    """The connected parts of one image's residual, the strongest first."""
    strength = functional.avg_pool2d(residual.abs().mean(1, keepdim=True), 3, 1, 1)
    for _ in range(_BLEMISHES_AN_IMAGE):
        if not (peak := strength.max()) > 0:
            return
        part, before = (strength == peak).float(), torch.zeros_like(strength)
        while not part.equal(before):
            part, before = (
                functional.max_pool2d(part, 5, 1, 2) * (strength > _FAINTEST * peak),
                part,
            )
        part = functional.max_pool2d(part, 3, 1, 1)
        yield residual * functional.avg_pool2d(part, 3, 1, 1, count_include_pad=False)
        strength = strength * (1 - part)


def _defect(blemish: Tensor, filling: Tensor, goal: Tensor, places: Places) -> DefectPatch:
    """The window about a blemish's middle. Whatever is longer fades out at its edge."""
    mass = places.pooled(blemish.abs().sum(1))[0]
    covered = mass.nonzero()
    middle = (covered.amin(0) + covered.amax(0)) // 2
    reach = places.span // 2 - 1
    heaviest = torch.stack(torch.unravel_index(mass.argmax(), mass.shape))
    origin = middle.clamp(heaviest - reach, heaviest + reach).float()
    down, across = places.shifts(origin[None])
    patch, surroundings = down.mT @ torch.cat([blemish, filling]) @ across
    inward = torch.arange(1, patch.shape[-1] + 1)
    fade = (inward.minimum(inward.flip(0)) / places.stride).clamp(max=1)
    return DefectPatch(patch * fade * fade[:, None], surroundings, origin, goal)
