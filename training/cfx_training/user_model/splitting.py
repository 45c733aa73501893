"""Cut a classifier into f_bottom and f_top, without knowing its architecture."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cfx_runtime.errors import InputError
from cfx_training.user_model.classifier import Classifier, Normalised
from cfx_training.user_model.onnx_graphs import cutting
from cfx_training.user_model.onnx_graphs.editing import row_shape
from cfx_training.user_model.onnx_graphs.modules import OnnxModule
from cfx_training.user_model.storing.stored_networks import StoredNetwork

_LAYERS_TRIED = 12
_LAYERS_LISTED = 20


@dataclass(frozen=True)
class Cut:
    """The features are the output of `layer`, or with `before` its input."""

    layer: str
    before: bool = False

    @contextmanager
    def tapped(self, network: Normalised, tap: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """While it is open, the features pass through `tap`."""
        layer = network.model.get_submodule(self.layer)
        if self.before:
            handle = layer.register_forward_pre_hook(lambda _, given: (tap(given[0]), *given[1:]))
        else:
            handle = layer.register_forward_hook(lambda _, __, output: tap(output))
        with handle:
            yield


class Bottom(nn.Module):
    def __init__(self, network: Normalised, cut: Cut) -> None:
        super().__init__()
        self.network, self.cut = network, cut

    def forward(self, images: Tensor) -> Tensor:
        seen = []

        def keep(features: Tensor) -> Tensor:
            seen.append(features)
            return features.clone()  # The next layer may work in place.

        with self.cut.tapped(self.network, keep):
            self.network(images)
        return seen[0]


class Top(nn.Module):
    """Runs the whole model on a blank image with the features swapped in. Freezing prunes it."""

    def __init__(self, network: Normalised, cut: Cut, input_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.network, self.cut, self.input_shape = network, cut, input_shape

    def forward(self, features: Tensor) -> Tensor:
        with self.cut.tapped(self.network, lambda _: features.clone()):
            output: Tensor = self.network(features.new_zeros(features.shape[0], *self.input_shape))
        return output


class GraphBottom(nn.Module):
    def __init__(self, network: Normalised, graph: OnnxModule) -> None:
        super().__init__()
        self.network, self.features = network, graph

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.features(self.network.prepared(images))
        return features


def split_graph(
    classifier: Classifier,
) -> tuple[nn.Module, nn.Module, tuple[int, ...], tuple[int, ...]]:
    """Through the model's ONNX graph: what `split` gives, and the features' position axes."""
    network = classifier.network
    bottom: nn.Module
    if isinstance(network.model, OnnxModule):
        parts = cutting.cut(network.model.model, classifier.split)
        bottom = GraphBottom(network, OnnxModule(parts.bottom)).eval()
    else:
        parts = cutting.cut(StoredNetwork.of(network, classifier.input_shape).onnx.model, None)
        bottom = OnnxModule(parts.bottom)
    shape = row_shape(parts.top.graph.input[0])
    return bottom, OnnxModule(parts.top), shape, _axes_of_positions(shape, parts.width)


@torch.no_grad()
def split(classifier: Classifier) -> tuple[Bottom, nn.Module, tuple[int, ...]] | None:
    """f_bottom, f_top and the features' shape. By default, f_top is the last layer with weights.

    `None` where no one layer will do, as in an average of networks.
    """
    network = classifier.network
    probe = torch.rand(2, *classifier.input_shape, generator=torch.Generator().manual_seed(0))
    calls, expected = _calls_in_order(network, probe), network(probe)
    layers = [name for name, count in calls.items() if name and count == 1]
    weighted = [name for name in calls if [*network.model.get_submodule(name).parameters(False)]]

    def at(cut: Cut) -> tuple[Bottom, nn.Module, tuple[int, ...]] | None:
        bottom, top = Bottom(network, cut), Top(network, cut, classifier.input_shape)
        features = bottom(probe)
        if len(features) != len(probe) or features.ndim < 2:
            return None
        layer = network.model.get_submodule(cut.layer)
        if isinstance(layer, nn.Linear) and cut.before and torch.equal(layer(features), expected):
            return bottom.eval(), layer, tuple(features.shape[1:])
        if torch.allclose(top(features), expected, rtol=1e-5, atol=1e-7):
            return bottom.eval(), top.eval(), tuple(features.shape[1:])
        return None

    if (name := classifier.split) is None:
        # Before the first of several layers with weights, there are only pixels.
        last = [each for each in weighted[1:] or weighted if each in layers][::-1][:_LAYERS_TRIED]
        return next(filter(None, (at(Cut(each, before=True)) for each in last)), None)
    if name in layers and (parts := at(Cut(name))):
        return parts
    problem = "some of the model's signal goes around" if name in calls else "unknown"
    usable = [each for each in _outer(layers) if at(Cut(each))]
    listed = f"split at one of {', '.join(usable)}" if usable else "leave split out"
    raise InputError(f"{problem} layer {name!r}; {listed}")


@torch.no_grad()
def position_axes(bottom: Bottom, input_shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of a batch of features that are spatial, and not the channels.

    The channels come first or last, and are as many as the last layer before the cut is wide.
    """
    widths: list[int] = []
    at_the_cut: list[int] = []

    def record(layer: nn.Module, *_: object) -> None:
        weight = getattr(layer, "weight", None)
        if isinstance(weight, Tensor):
            widths.append(getattr(layer, "out_channels", len(weight)))

    def cut(features: Tensor) -> Tensor:
        at_the_cut.extend(widths[-1:])
        return features

    with ExitStack() as hooks:
        for layer in bottom.modules():
            hooks.enter_context(layer.register_forward_hook(record))
        hooks.enter_context(bottom.cut.tapped(bottom.network, cut))
        shape = bottom(torch.zeros(2, *input_shape)).shape[1:]
    return _axes_of_positions(shape, at_the_cut[0] if at_the_cut else None)


def _axes_of_positions(shape: tuple[int, ...], channels: int | None) -> tuple[int, ...]:
    first, last = shape[0] == channels, shape[-1] == channels
    if first == last:  # The width does not tell, so a map is taken to be square.
        first = len(shape) > 2 and not shape[0] == shape[1] != shape[2]
    return tuple(axis + first for axis in range(1, len(shape)))


def _calls_in_order(network: Normalised, probe: Tensor) -> Counter[str]:
    """The layers as they first finish. Those that run once and return a tensor count 1."""
    calls: Counter[str] = Counter()

    def counter(name: str) -> Callable[..., None]:
        def count(module: nn.Module, given: Any, output: object) -> None:
            calls[name] += 1 if isinstance(output, Tensor) else 2

        return count

    with ExitStack() as hooks:
        for name, layer in network.model.named_modules():
            hooks.enter_context(layer.register_forward_hook(counter(name)))
        network(probe)
    return calls


def _outer(layers: list[str]) -> list[str]:
    """Outer layers first, as deep as a short list allows."""
    shown = layers
    for depth in range(8, -1, -1):
        if len(shown) > _LAYERS_LISTED:
            shown = [name for name in layers if name.count(".") <= depth] or shown
    return shown[-_LAYERS_LISTED:]
