"""The metrics of answers that are pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.progress import progress
from cfx_runtime.search.options import Options
from cfx_runtime.timing import timed
from cfx_training.evaluation.intervals import Metrics, mean, median, share
from cfx_training.evaluation.metric_networks import MetricNetworks
from cfx_training.evaluation.subjects import Subject, Variant

_CASES_IN_A_TURN = 10


@dataclass
class Answers:
    results: list[Explanation] = field(default_factory=list)
    milliseconds: list[float] = field(default_factory=list)


def ask_in_turns(
    subject: Subject,
    variants: Sequence[Variant],
    pixels: Pixels,
    targets: Sequence[int],
    tuned: Mapping[str, Options] | None = None,
) -> dict[Variant, Answers]:
    """One image a call. The variants take turns, so that a busy moment slows them all."""
    images = subject.manifest.preprocessing.framed(pixels)
    answers = {variant: Answers() for variant in variants}
    options = {v: {**vars(v), **(tuned or {}).get(v.method, {})} for v in variants}

    def ask(variant: Variant, row: int) -> Explanation:
        return subject.explainer.explain(images[row], targets[row], **options[variant])

    for variant in variants:
        subject.explainer.warm_up(**vars(variant))
    for start in progress(range(0, len(images), _CASES_IN_A_TURN), "searching"):
        for variant, given in answers.items():
            for row in range(start, min(start + _CASES_IN_A_TURN, len(images))):
                result, milliseconds = timed(ask, variant, row)
                given.results.append(result)
                given.milliseconds.append(milliseconds)
    return answers


def outcome_metrics(
    subject: Subject, answers: Answers, metric_networks: MetricNetworks | None
) -> Metrics:
    """A search that met its rule may yet be unconfirmed. The judge sees the answers found."""
    statuses = np.array([result.status for result in answers.results])
    found, pictures = _found(subject, answers)
    targets = [result.target_index for result in found]
    judged = {}
    if metric_networks:
        seen = metric_networks.sees(torch.tensor(pictures)).numpy() if found else np.empty(0)
        judged["judge agrees"] = share(seen == targets)
    return {
        "rule met": share(np.isin(statuses, [Status.FOUND, Status.NOT_CONFIRMED])),
        "found": share(statuses == Status.FOUND),
        **judged,
        "steps": median([result.steps for result in answers.results]),
        "ms": median(answers.milliseconds),
    }


def picture_metrics(
    subject: Subject, pixels: Pixels, answers: Answers, metric_networks: MetricNetworks | None
) -> Metrics:
    """Means over the answers found."""
    found, pictures = _found(subject, answers)
    originals = pixels[[result.status is Status.FOUND for result in answers.results]]
    change = np.abs(pictures.astype(np.float32) - originals) / subject.manifest.preprocessing.white
    metrics = {"L1 pixels": mean(change.sum((1, 2, 3)))}
    if any(result.mask is not None for result in answers.results):
        metrics["area"] = mean(change.any(3).mean((1, 2)))
    if subject.has_a_vae:
        metrics |= _claritys_metrics(subject, found, originals, pictures, metric_networks)
    return metrics


def _claritys_metrics(
    subject: Subject,
    found: Sequence[Explanation],
    originals: Pixels,
    pictures: Pixels,
    metric_networks: MetricNetworks | None,
) -> Metrics:
    """z is that of each picture encoded again, whatever drew it."""
    if not found:
        realism = ("IM1", "IM2") if metric_networks else ()
        return dict.fromkeys(("L1 z", *realism, "spread"))
    sources, targets = torch.tensor([(r.source_index, r.target_index) for r in found]).T
    move = subject.inside("latents", pictures) - subject.inside("latents", originals)
    members = subject.inside("members", pictures)[np.arange(len(found)), :, targets.numpy()]
    metrics = {"L1 z": mean(np.abs(move).sum(1))}
    if metric_networks:
        metrics["IM1"] = mean(metric_networks.im1(torch.tensor(pictures), sources, targets).numpy())
        metrics["IM2"] = mean(metric_networks.im2(torch.tensor(pictures), targets).numpy())
    return metrics | {"spread": mean(members.std(1))}


def _found(subject: Subject, answers: Answers) -> tuple[list[Explanation], Pixels]:
    preprocessing = subject.manifest.preprocessing
    found = [result for result in answers.results if result.status is Status.FOUND]
    pictures = [preprocessing.apply(result.image) for result in found if result.image is not None]
    stacked: Pixels = np.array(pictures, preprocessing.dtype)
    return found, stacked.reshape(-1, *preprocessing.shape)
