"""A classifier with everything around it that decides its answer."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from cfx_runtime.errors import Error, InputError
from cfx_runtime.inputs.normalisation import Normalisation
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.user_model.decisions import Decision, score_widths
from cfx_training.user_model.loading.precision import InFloat32, has_other_floats
from cfx_training.user_model.loading.structured_outputs import scores_key, tensors_in

log = logging.getLogger(__name__)

ONLY_PICTURES = (
    "cfx reads grey or RGB pictures, of 1 or 3 channels; if the others are constant or computed "
    "from these, give a module that adds them, and otherwise cfx cannot explain this model"
)
ZERO_SHOT = (
    "To explain a CLIP's zero-shot use, give a factory whose module scores an image against your "
    "prompts, as docs/classifiers.md shows"
)
# Far outside any picture's range, logits leave 0..1 and probabilities do not.
_WILD_GAINS = (10, 200)


class Normalised(nn.Module):
    """A model behind its input transform. It takes RGB or grey floats in 0..1, [N, C, H, W].

    It gives the output under `output_key`. Weights of any other precision become float32.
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
        output_key: str | None = None,
    ) -> None:
        super().__init__()
        self.model, self.bgr, self.channels_last = model, bgr, channels_last
        self.output_key = output_key
        self.normalisation = Normalisation(
            tuple(map(float, mean)), tuple(map(float, std)), float(scale), bgr, channels_last
        )
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1) / scale)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1) / scale)
        self.was_converted = has_other_floats(model)
        self.float().eval().requires_grad_(False)

    def prepared(self, images: Tensor) -> Tensor:
        if self.bgr:
            images = torch.cat(images.split(1, dim=1)[::-1], 1)
        images = (images - self.mean) / self.std
        images = images.permute(0, 2, 3, 1) if self.channels_last else images
        # `view` needs this order in memory. A trace would leave a mere `contiguous()` out.
        return images.clone(memory_format=torch.contiguous_format)

    def whole_output(self, images: Tensor) -> object:
        with InFloat32() if self.was_converted else nullcontext():
            return self.model(self.prepared(images))

    def forward(self, images: Tensor) -> Tensor:
        outputs = tensors_in(self.whole_output(images))
        usual = "logits" if "logits" in outputs else ""
        raw = outputs[self.output_key or usual]
        # A model that ends in squeeze() loses the axis of a batch of one.
        return raw.reshape(images.shape[0], -1)


@dataclass(frozen=True)
class Classifier:
    """`classes` is `None` where the model does not name them. f_bottom ends at `split`.

    A `headless` model was published without a classifier, and has a random one in its place.
    `output_stated` is false where nobody has said what the outputs are.
    `arrays_preprocessed` is whether the training data's arrays are resized and cropped already.
    """

    network: Normalised
    preprocessing: Preprocessing
    classes: tuple[str, ...] | None
    decision: Decision = field(default_factory=Decision)
    split: str | None = None
    headless: bool = False
    output_stated: bool = True
    arrays_preprocessed: bool | None = None
    weight_digests: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.preprocessing.channels not in (1, 3):
            raise InputError(f"the model takes {self.input_shape[0]} channels, and {ONLY_PICTURES}")
        whole = replace(self.preprocessing, normalisation=self.network.normalisation)
        object.__setattr__(self, "preprocessing", whole)

    @property
    def input_shape(self) -> tuple[int, int, int]:
        height, width, channels = self.preprocessing.shape
        return channels, height, width

    @torch.no_grad()
    def class_names(self, labels: Sequence[str] = ()) -> tuple[str, ...]:
        """Run the model, to find its scores and check its description.

        Unnamed classes take the data's labels.
        """
        if self.headless:
            raise InputError(
                "the model has no trained classifier; add --fit-head to fit one to your labels. "
                f"{ZERO_SHOT}"
            )
        network, seeded = self.network, torch.Generator().manual_seed(0)
        probe = torch.rand(2, *self.input_shape, generator=seeded)
        tints = torch.rand(2, len(probe[0]), 1, 1, generator=seeded)
        wild = (probe - 2 * tints) * torch.tensor(_WILD_GAINS).view(2, 1, 1, 1)
        widths = score_widths(self.decision.output, len(self.classes or labels))
        with self._running():
            network.output_key = scores_key(
                network.whole_output, probe, widths, network.output_key, self.decision.output
            )
            raw, extreme = network(probe), network(torch.cat([wild, -wild]))
        if not raw.isfinite().all():
            raise InputError("the classifier returns NaN or infinity; check its weights and std")
        raw = torch.cat([raw, extreme[extreme.isfinite().all(1)]])
        count = self.decision.check(raw, self.output_stated)
        if self.classes is None:
            names = tuple(labels if len(labels) == count else map(str, range(count)))
            log.warning(f"assuming that its outputs are, in order: {', '.join(names):.200}")
            return names
        if len(self.classes) != count:
            raise InputError(f"the model has {count} classes, but {len(self.classes)} are named")
        return self.classes

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except (Error, MemoryError):
            raise
        except Exception as error:  # It runs the user's code, which may raise anything.
            layers = (x for x in self.network.modules() if isinstance(x, nn.Conv2d))
            takes, channels = next((x.in_channels for x in layers), None), self.input_shape[0]
            if takes in (None, channels):
                cause = str(error)
            elif takes in (1, 3):
                order = '"grey"' if takes == 1 else '"rgb" or "bgr", as it was trained'
                cause = f"it takes {takes} channels; in a TOML file, set channel_order = {order}"
            else:
                cause = f"its first layer takes {takes} channels, and {ONLY_PICTURES}"
            raise InputError(
                f"the classifier fails on (channels, height, width) = {self.input_shape}: {cause}"
            ) from error
