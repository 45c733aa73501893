"""How a model's output becomes a class, and whether its description fits what it gives."""

import logging
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cfx_runtime.errors import InputError

log = logging.getLogger(__name__)

OutputKind = Literal[
    "logits", "probabilities", "logit", "score", "label_logits", "label_probabilities"
]

_LEAST_PROBABILITY = 1e-30
# A softmax in float16, or quantised to 8 bits, sums to 1 no better.
_SUM_TOLERANCE = 0.02
_EIGHT_BIT_STEPS = (255, 256)


@dataclass(frozen=True)
class Boundary:
    """With `offsets` taken off the logits, the largest wins, or each label above 0 is on.

    Where a model gives `rounded_probabilities`, the logits are their logarithms. They need not sum
    to 1, and are reported as they are. No search turns one of the `unused` labels unasked.
    """

    offsets: Tensor
    multi_label: bool
    rounded_probabilities: bool
    unused: tuple[int, ...] = ()


@dataclass(frozen=True)
class Decision:
    """How a model's output becomes a class.

    A single output is for the second class, which wins once its probability passes `threshold`.
    A `score` is compared with `threshold` itself, and each `unit` above that is a logit of 1.
    Under a `label_` output each label stands alone, and is on once it passes its own threshold.
    The `unused` labels have no name, or never vary.
    """

    output: OutputKind = "logits"
    threshold: float | tuple[float, ...] = 0.5
    unit: float = 1.0
    unused: tuple[int, ...] = ()

    @property
    def multi_label(self) -> bool:
        return self.output.startswith("label_")

    @property
    def probability_threshold(self) -> float | tuple[float, ...]:
        return 0.5 if self.output == "score" else self.threshold

    @property
    def formula(self) -> str | None:
        """What stands for the probability that a raw score lacks."""
        if self.output != "score":
            return None
        return f"sigmoid((score - {self.threshold}) / {self.unit:g})"

    def score_logit(self, score: Tensor) -> Tensor:
        assert not isinstance(self.threshold, tuple)
        return (score - self.threshold) / self.unit

    def logits(self, raw: Tensor) -> Tensor:
        """The model's output as [N, classes], such that softmax gives the probabilities.

        For labels, sigmoid gives them.
        """
        raw = raw.flatten(1) if raw.ndim > 1 else raw[:, None]
        if self.multi_label:
            return raw if self.output.endswith("logits") else _log(raw) - _log(1 - raw)
        if self.output == "probabilities":
            return _log(torch.cat([1 - raw, raw], 1) if raw.shape[1] == 1 else raw)
        if self.output == "score":
            raw = self.score_logit(raw)
        return torch.cat([raw * 0, raw], 1) if raw.shape[1] == 1 else raw

    def boundary(self, classes: int, rounded: bool = False) -> Boundary:
        """`rounded` is whether the model computes in float16 or 8 bits."""
        offsets = torch.tensor(self.probability_threshold, dtype=torch.float64).logit().float()
        applies = self.multi_label | (torch.arange(classes) == classes - 1)
        is_rounded = rounded and self.output == "probabilities"
        return Boundary(offsets * applies, self.multi_label, is_rounded, self.unused)

    def said(self, logits: Tensor) -> Tensor:
        """Each row's class, [N], or which labels are on, [N, labels]."""
        scores = logits - self.boundary(logits.shape[1]).offsets.to(logits.device)
        return scores > 0 if self.multi_label else scores.argmax(1)

    def check(self, raw: Tensor, stated: bool) -> int:
        """The number of classes, given outputs [N, columns] for ordinary and for wild inputs.

        `stated` is whether `output` is known, and not merely the default.
        """
        columns, kind = raw.shape[1], self.output
        if kind == "score":
            if columns > 1:
                raise InputError(
                    f'output = "score" is one number an image, and the model gives {columns}; set '
                    "output_key to its score, or give a module that reduces them as production does"
                )
            return 2
        bounded = bool(((raw >= 0) & (raw <= 1 + _SUM_TOLERANCE)).all())
        softmax = bounded and columns > 1 and _sums_to_one(raw)
        if kind.endswith("probabilities"):
            wrong = not bounded or not (softmax or columns == 1 or self.multi_label)
        else:
            # An untrained model's logits may chance to stay in 0..1, but not while they vary much.
            wrong = softmax or (bounded and (not stated or float(raw.max() - raw.min()) > 0.5))
            wrong |= kind == ("logits" if columns == 1 else "logit")
            if bounded and not wrong:
                log.warning(f"warning: output is {kind}, but {_advice(columns, bounded, softmax)}")
        if wrong:
            raise InputError(
                f"output = {kind!r} does not fit the model: {_advice(columns, bounded, softmax)}"
            )
        if isinstance(self.threshold, tuple):
            if not self.multi_label or len(self.threshold) != columns:
                raise InputError(
                    "a list of thresholds needs a label_ output, and one for each label; this has "
                    f"{len(self.threshold)}, for {columns} outputs that are {kind}"
                )
        elif columns > 2 and self.threshold != Decision.threshold and not self.multi_label:
            raise InputError(
                f"a threshold needs two classes or a label_ output, and this has {columns} classes"
            )
        return columns if self.multi_label else max(2, columns)


def score_widths(output: OutputKind | None, classes: int) -> set[int]:
    """The numbers of columns that suit so many classes. One column may stand for two."""
    if output in ("logit", "score"):
        return {1}
    return {classes, 1} if classes == 2 and output in (None, "probabilities") else {classes}


def _advice(columns: int, bounded: bool, softmax: bool) -> str:
    """Where the values leave two readings open, it gives both with what tells them apart."""
    if softmax:
        return (
            'its outputs sum to 1; in a TOML file, set output = "probabilities" if it ends in a '
            'softmax, or "label_probabilities" if in a sigmoid for each'
        )
    if columns == 1:
        ended = '"probabilities"'
        raw = '"logit" if production applies a sigmoid to it, or "score" with its threshold'
    else:
        ended = '"label_probabilities"'
        raw = (
            '"logits" if production applies a softmax, '
            'or "label_logits" if it applies a sigmoid to each'
        )
    if bounded:
        return (
            f"its outputs stay in 0..1; in a TOML file, set output = {ended} if it ends in a "
            f"sigmoid, and only otherwise {raw}"
        )
    return (
        f"its outputs go outside 0..1, so are not probabilities; in a TOML file, set output = {raw}"
    )


def _sums_to_one(raw: Tensor) -> bool:
    steps = [(raw * count - (raw * count).round()).abs().max() for count in _EIGHT_BIT_STEPS]
    rounding = raw.shape[1] / 510 if min(steps) < 1e-3 else 0
    # Many small probabilities may all round down to 0, but few round up.
    excess = raw.sum(1) - 1
    return bool((excess.maximum(-excess - rounding) < _SUM_TOLERANCE + min(rounding, 0.1)).all())


def _log(probabilities: Tensor) -> Tensor:
    # Not a sum: the exporter's optimiser takes so small a term for 0, and drops it.
    return probabilities.clamp(min=_LEAST_PROBABILITY).log()
