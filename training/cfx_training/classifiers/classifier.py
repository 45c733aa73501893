"""A classifier with everything around it that decides its answer."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.preprocessing import Preprocessing

log = logging.getLogger(__name__)

OutputKind = Literal["logits", "probabilities", "logit"]

_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Decision:
    """How a model's output becomes a class.

    A single output is for the second class, which wins once its probability passes `threshold`.
    """

    output: OutputKind = "logits"
    threshold: float = 0.5

    def logits(self, raw: Tensor) -> Tensor:
        """The model's output as [N, classes], such that softmax gives the probabilities."""
        raw = raw.flatten(1) if raw.ndim > 1 else raw[:, None]
        if self.output == "probabilities":
            both = torch.cat([1 - raw, raw], 1) if raw.shape[1] == 1 else raw
            return (both + _LEAST_PROBABILITY).log()
        return torch.cat([raw * 0, raw], 1) if raw.shape[1] == 1 else raw

    def logit_offsets(self, classes: int) -> Tensor:
        """What to take off the logits, so that the largest is the class that the model says."""
        logit_offsets = torch.zeros(classes)
        logit_offsets[-1] = math.log(self.threshold / (1 - self.threshold))
        return logit_offsets


class Normalised(nn.Module):
    """A model behind its input transform. It takes RGB or grey floats in 0..1, [N, C, H, W].

    Weights of any other precision become float32.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model: nn.Module,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        scale: float = 1.0,
        bgr: bool = False,
        channels_last: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.bgr, self.channels_last = model, bgr, channels_last
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1) / scale)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1) / scale)
        self.float().eval().requires_grad_(False)

    def prepared(self, images: Tensor) -> Tensor:
        if self.bgr:
            images = torch.cat(images.split(1, dim=1)[::-1], 1)
        images = (images - self.mean) / self.std
        images = images.permute(0, 2, 3, 1) if self.channels_last else images
        # `view` needs this order in memory. A trace would leave a mere `contiguous()` out.
        return images.clone(memory_format=torch.contiguous_format)

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(self.prepared(images))
        raw: Tensor = getattr(output, "logits", output)
        # A model that ends in squeeze() loses the axis of a batch of one.
        return raw.reshape(images.shape[0], -1) if isinstance(raw, Tensor) else raw


@dataclass(frozen=True)
class Classifier:
    """`classes` is `None` where the model does not name them. f_bottom ends at `split`.

    A `headless` model was published without a classifier, and has a random one in its place.
    """

    network: Normalised
    preprocessing: Preprocessing
    classes: tuple[str, ...] | None
    decision: Decision = Decision()
    split: str | None = None
    headless: bool = False

    @property
    def input_shape(self) -> tuple[int, int, int]:
        height, width, channels = self.preprocessing.shape
        return channels, height, width

    @torch.no_grad()
    def class_names(self, labels: Sequence[str] = ()) -> tuple[str, ...]:
        """Run the model once, to check its description. Unnamed classes take the data's labels."""
        if self.headless:
            raise InputError("the model has no classifier; CounTEX can fit one with --fit-head")
        probe = torch.rand(2, *self.input_shape, generator=torch.Generator().manual_seed(0))
        try:
            raw = self.network(probe)
        except (RuntimeError, AssertionError, ValueError, TypeError) as error:
            raise InputError(
                f"the classifier fails on (channels, height, width) = {self.input_shape}: {error}"
            ) from error
        count = self._check_output(raw)
        if self.classes is None:
            names = tuple(labels if len(labels) == count else map(str, range(count)))
            log.warning(f"assuming that its outputs are, in order: {', '.join(names):.200}")
            return names
        if len(self.classes) != count:
            raise InputError(f"the model has {count} classes, but {len(self.classes)} are named")
        return self.classes

    def _check_output(self, raw: object) -> int:
        if not isinstance(raw, Tensor) or not raw.isfinite().all():
            raise InputError(f"the classifier must return one finite tensor, not {raw!r:.60}")
        columns, kind = raw[0].numel(), self.decision.output
        if (columns == 1 and kind == "logits") or (columns > 1 and kind == "logit"):
            raise InputError(
                f"the model has {columns} outputs, which does not fit output = {kind!r}; "
                "a TOML file can set logits, probabilities or logit"
            )
        in_range = bool(((raw >= 0) & (raw <= 1)).all())
        sums_to_one = columns > 1 and bool(((raw.flatten(1).sum(1) - 1).abs() < 1e-4).all())
        if kind == "logits" and in_range and sums_to_one:
            raise InputError("the model gives probabilities; say so with output in a TOML file")
        if kind == "probabilities" and not (in_range and (sums_to_one or columns == 1)):
            raise InputError("the model's outputs are not probabilities; set output to logits")
        if columns > 2 and self.decision.threshold != Decision.threshold:
            raise InputError(f"a threshold needs two classes, and the model has {columns}")
        return max(2, columns)
