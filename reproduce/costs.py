"""Costs as CPU time on one core, which a busy machine changes little."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

import torch

import cfx_runtime as cfx
from cfx_runtime.inputs.images import Pixels

T = TypeVar("T")


def use_one_core() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)


def timed(work: Callable[..., T], *arguments: object, **options: object) -> tuple[T, float]:
    """The result, and its CPU seconds."""
    started = time.process_time()
    return work(*arguments, **options), time.process_time() - started


def prediction_seconds(explainer: cfx.Explainer, picture: Pixels) -> float:
    """With warm caches."""
    return min(timed(explainer.predict, [picture])[1] for _ in range(2))
