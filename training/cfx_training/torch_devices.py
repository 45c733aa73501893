"""Where PyTorch works, and under which of its global settings."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from cfx_runtime.errors import DeviceError, InputError

CPU = torch.device("cpu")
_MODULES_OWN = frozenset(vars(nn.Module()))


def training_device(name: str) -> torch.device:
    """`name` is as for `cfx_runtime.load`."""
    choice = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", str(name))
    if choice is None:
        raise InputError(f"unknown device {name!r}; choose auto, cpu, cuda or cuda:N")
    if choice[0] == "cpu":
        return CPU
    gpus, index = torch.cuda.device_count(), int(choice[1] or 0)
    if index < gpus and torch.cuda.is_available():
        return torch.device("cuda", index)
    if choice[0] == "auto":
        return CPU
    raise DeviceError(
        f"cannot train on {name}: torch {torch.__version__} finds no such GPU that it can use; "
        "see nvidia-smi and CUDA_VISIBLE_DEVICES, or choose the device cpu"
    )


def moved(module: nn.Module, device: torch.device) -> nn.Module:
    """`Module.to` leaves behind a tensor that is a plain attribute, such as a mean."""
    for part in module.to(device).modules():
        for name, value in vars(part).items():
            if name not in _MODULES_OWN:
                vars(part)[name] = _moved_value(value, device)
    return module


def _moved_value(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(device)
    if type(value) in (list, tuple):
        return type(value)(_moved_value(each, device) for each in value)
    if type(value) is dict:
        return {key: _moved_value(each, device) for key, each in value.items()}
    return value


@contextmanager
def plain_torch() -> Iterator[None]:
    """Float32 with gradients, whatever the caller has set. It is also a decorator.

    A notebook or a training hook may call from inference mode or under autocast. TF32, which is
    on by default for convolutions, would make the classes differ from the bundle's.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device() != CPU:
            stack.enter_context(CPU)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(_without_tf32())
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    backends: Any = torch.backends
    cudnn = backends.cudnn
    operators = cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul
    before = [each.fp32_precision for each in operators]

    def choose(precisions: list[str]) -> None:
        # torch.export reads this older switch, and fails if the newer ones contradict it.
        cudnn.allow_tf32 = precisions[0] == "tf32"
        for each, precision in zip(operators, precisions, strict=True):
            each.fp32_precision = precision

    choose(["ieee"] * len(operators))
    try:
        yield
    finally:
        choose(before)
