"""Find the class scores in a model's output, which may be a tuple, a dictionary or a record."""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping, Sequence

import torch
from torch import Tensor

from cfx_runtime.errors import InputError, unknown_name
from cfx_training.user_model.decisions import OutputKind

_LOGITS, _PROBABILITIES = "logits?", "probs?|probabilit(y|ies)|softmax|sigmoid"
# A head that only training uses.
_AUXILIARY = re.compile(r"(^|[^a-z])aux", re.IGNORECASE)


def by_name(keys: Sequence[str], kind: OutputKind | None) -> str | None:
    """Of several outputs that fit, the one whose name says that it holds this kind of scores."""
    main = [key for key in keys if not _AUXILIARY.search(key)]
    if len(main) == 1:
        return main[0]
    if kind == "score":
        pattern = "scores?"
    else:
        pattern = _PROBABILITIES if kind and kind.endswith("probabilities") else _LOGITS
    named = [key for key in main if re.fullmatch(pattern, key, re.IGNORECASE)]
    return named[0] if len(named) == 1 else None


def tensors_in(output: object, key: str = "") -> dict[str, Tensor]:
    """Each tensor by its dotted key, such as `0` or `heads.logits`. A bare tensor's is empty."""
    if isinstance(output, Tensor):
        return {key: output}
    parts: Mapping[object, object] = {}
    if isinstance(output, Mapping):
        parts = output
    elif isinstance(output, tuple | list):
        parts = dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    elif dataclasses.is_dataclass(output):
        parts = {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
    elif hasattr(output, "logits"):
        parts = {"logits": output.logits}
    inner = (tensors_in(part, f"{key}.{name}".removeprefix(".")) for name, part in parts.items())
    return {name: tensor for tensors in inner for name, tensor in tensors.items()}


@torch.enable_grad()
def scores_key(
    model: Callable[[Tensor], object],
    probe: Tensor,
    widths: Collection[int],
    given: str | None,
    kind: OutputKind,
) -> str:
    """The key of the scores. `widths` are the numbers of columns that would suit the classes."""
    output = model(probe)
    tensors = {key: x for key, x in tensors_in(output).items() if x.is_floating_point() and x.ndim}
    if not tensors:
        raise InputError(f"the classifier must return a tensor of floats, not {output!r:.60}")
    if given is not None:
        if given not in tensors:
            raise unknown_name("output_key", given, tensors)
        return given
    if len(tensors) == 1:
        return next(iter(tensors))
    tensors = tensors_in(model(probe.clone().requires_grad_().clone()))
    width = {key: x.numel() // len(probe) for key, x in tensors.items() if x.is_floating_point()}
    keys = [key for key in width if width[key] in widths]
    if "logits" in width and "logits" not in keys:  # The classes are unknown, or miscounted.
        return "logits"
    keys = keys or [k for k in width if width[k] > 1]
    # Features are what some other output is computed from.
    keys = [
        key
        for key in keys
        if not any(width[k] != width[key] and _feeds(tensors[key], tensors[k]) for k in keys)
    ]
    chosen = by_name(keys, kind)
    if chosen is not None:
        return chosen
    listed = ", ".join(f'"{key}" with {count} values' for key, count in width.items())
    raise InputError(
        "the classifier has several outputs; set output_key, in a TOML file, to the one that "
        f"production reads: {listed}"
    )


def _feeds(early: Tensor, late: Tensor) -> bool:
    if not (early.requires_grad and late.requires_grad):
        return False
    gradients = torch.autograd.grad(late.sum(), early, retain_graph=True, allow_unused=True)
    return gradients[0] is not None
