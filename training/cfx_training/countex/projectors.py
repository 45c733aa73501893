"""g_proj, from a classifier's features to CLIP's space, and g_inv, back."""

import itertools
from collections.abc import Callable, Mapping
from typing import Literal

import torch
from torch import Tensor, nn

from cfx_training.fitting import Schedule, fit
from cfx_training.torch_devices import CPU

ProjectorKind = Literal["ridge", "mlp"]
Layers = list[tuple[Tensor, Tensor]]

_HIDDEN = (512, 512, 512)
_ALONE = Schedule(epochs=50, batch_size=128, learning_rate=1e-3)
_JOINTLY = Schedule(epochs=5, batch_size=128, learning_rate=2e-4)
_RIDGE_STRENGTHS = torch.logspace(-4, 2, 25).tolist()


class Projector(nn.Module):
    """Affine layers with ReLU between them. Weights are [in, out]."""

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weight for weight, _ in layers)
        self.biases = nn.ParameterList(bias for _, bias in layers)

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor], prefix: str) -> "Projector":
        count = sum(name.startswith(f"{prefix}weights.") for name in state)
        layers = [
            (state[f"{prefix}weights.{i}"], state[f"{prefix}biases.{i}"]) for i in range(count)
        ]
        return cls(layers).requires_grad_(False)

    @property
    def layers(self) -> Layers:
        return list(zip(self.weights, self.biases, strict=True))

    def forward(self, values: Tensor) -> Tensor:
        for index, (weight, bias) in enumerate(self.layers):
            values = (values.relu() if index else values) @ weight + bias
        return values


def fit_projectors(
    kind: ProjectorKind, features: Tensor, embeddings: Tensor, seed: int, device: torch.device = CPU
) -> tuple[Projector, Projector]:
    """Both maps, fitted on centred data of unit spread and then rescaled to take raw data."""
    if kind == "ridge":
        return ridge_projector(features, embeddings), ridge_projector(embeddings, features)
    f, p = _Standard(features), _Standard(embeddings)
    forward, inverse = _mlps(f.values.to(device), p.values.to(device), seed)
    return _rescaled(forward, f, p), _rescaled(inverse, p, f)


def ridge_projector(inputs: Tensor, outputs: Tensor) -> Projector:
    source, target = _Standard(inputs), _Standard(outputs)
    return _rescaled(_ridge(source.values, target.values), source, target)


def nmse(predicted: Tensor, actual: Tensor) -> Tensor:
    """‖z − ẑ‖² / ‖z‖², for each row."""
    return (predicted - actual).square().sum(1) / (actual.square().sum(1) + 1e-12)


def projector_quality(
    g_proj: nn.Module, g_inv: nn.Module, features: Tensor, embeddings: Tensor
) -> dict[str, float]:
    """Each map's mean NMSE, and the half-width of its 95% interval."""
    quality = {}
    for name, errors in (
        ("projector_nmse", nmse(g_proj(features), embeddings)),
        ("inverse_projector_nmse", nmse(g_inv(embeddings), features)),
    ):
        quality[name] = errors.mean().item()
        quality[f"{name}_margin"] = 1.96 * errors.std(correction=0).item() / len(errors) ** 0.5
    return quality


class _Standard:
    def __init__(self, raw: Tensor) -> None:
        self.mean = raw.mean(0)
        self.spread = (raw - self.mean).square().mean().sqrt().clamp(min=1e-12)
        self.values = (raw - self.mean) / self.spread


def _rescaled(layers: Layers, source: _Standard, target: _Standard) -> Projector:
    layers = [(weight.detach().cpu(), bias.detach().cpu()) for weight, bias in layers]
    weight, bias = layers[0]
    layers[0] = weight / source.spread, bias - source.mean @ weight / source.spread
    weight, bias = layers[-1]
    layers[-1] = weight * target.spread, bias * target.spread + target.mean
    return Projector(layers).requires_grad_(False)


def _ridge(inputs: Tensor, outputs: Tensor) -> Layers:
    """Ridge regression, at the strength with the least leave-one-out error."""
    left, singular, right = torch.linalg.svd(inputs.double(), full_matrices=False)
    rotated = left.T @ outputs.double()

    def leave_one_out(strength: float) -> float:
        kept = singular**2 / (singular**2 + strength * len(inputs))
        leverage = (left**2 @ kept + 1 / len(inputs))[:, None]
        return float(((outputs - (left * kept) @ rotated) / (1 - leverage)).square().mean())

    penalty = min(_RIDGE_STRENGTHS, key=leave_one_out) * len(inputs)
    weight = right.T * (singular / (singular**2 + penalty)) @ rotated
    return [(weight.float(), torch.zeros(outputs.shape[1]))]


def _mlps(f: Tensor, p: Tensor, seed: int) -> tuple[Layers, Layers]:
    """The paper's schedule: each map alone, then both with the cycle loss."""
    torch.manual_seed(seed)
    g_proj, g_inv = _new_mlp(f, p), _new_mlp(p, f)

    def loss(function: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> Callable[..., Tensor]:
        return lambda rows: (function(x[rows]) - y[rows]).square().mean()

    terms = loss(g_proj, f, p), loss(g_inv, p, f), loss(nn.Sequential(g_proj, g_inv), f, f)
    fit("projector", g_proj, terms[0], len(f), _ALONE, seed)
    fit("inverse projector", g_inv, terms[1], len(f), _ALONE, seed)
    both = nn.ModuleList([g_proj, g_inv])
    fit(
        "both",
        both,
        lambda rows: torch.stack([t(rows) for t in terms]).sum(),
        len(f),
        _JOINTLY,
        seed,
    )
    return g_proj.layers, g_inv.layers


def _new_mlp(inputs: Tensor, outputs: Tensor) -> Projector:
    sizes = itertools.pairwise((inputs.shape[1], *_HIDDEN, outputs.shape[1]))
    layers = [(torch.randn(a, b) / a**0.5, torch.zeros(b)) for a, b in sizes]
    return Projector(layers).to(inputs.device)
