"""The one training loop: seeded, with progress and checkpoints."""

import io
import logging
import math
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cfx_runtime.errors import InputError
from cfx_runtime.folders import write_whole
from cfx_runtime.progress import in_words, progress

log = logging.getLogger(__name__)

# An epoch of a small set takes less time than saving it, or than reading a line about it.
_SECONDS_BETWEEN_REPORTS = 5
# A loss must stay negligible this long, so that batch norm's running statistics have settled.
_STEPS_TO_SETTLE = 150


@dataclass(frozen=True)
class Schedule:
    """Training ends early once each epoch's mean loss stays below `negligible_loss`."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.01
    negligible_loss: float = -math.inf

    @classmethod
    def of_steps(cls, steps: int, count: int, batch_size: int, learning_rate: float) -> "Schedule":
        """As many passes over `count` rows as take at least `steps`."""
        return cls(math.ceil(steps / math.ceil(count / batch_size)), batch_size, learning_rate)


@dataclass(frozen=True)
class Checkpoint:
    """The state of each of a training's fits, by name, in one file.

    `key` digests the data and the settings, so that only the same training resumes.
    """

    path: Path
    key: str

    @cached_property
    def fits(self) -> dict[str, Any]:
        if not self.path.exists():
            return {}
        try:
            state: dict[str, Any] = torch.load(self.path, "cpu", weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(f"{self.path} is not a cfx checkpoint; move it away") from error
        if not isinstance(state, dict) or "cfx_key" not in state:
            raise InputError(f"{self.path} is not a cfx checkpoint; move it away")
        if state["cfx_key"] != self.key or "fits" not in state:
            log.warning("the checkpoint is for other data or settings; starting afresh")
            return {}
        return dict(state["fits"])

    def save(self, fits: dict[str, Any]) -> None:
        self.fits.update(fits)
        # torch's own writer does not say why a write failed.
        file = io.BytesIO()
        torch.save({"cfx_key": self.key, "fits": self.fits}, file)
        write_whole(self.path, file.getvalue())


def fit(
    name: str,
    model: nn.Module,
    loss_of: Callable[[Tensor], Tensor],
    count: int,
    schedule: Schedule,
    seed: int,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Minimise `loss_of(rows)` over shuffled batches of `count` rows, with one-cycle AdamW."""
    batches = math.ceil(count / schedule.batch_size)
    optimiser = torch.optim.AdamW(
        model.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    done = 0
    if checkpoint and (state := checkpoint.fits.get(name)):
        model.load_state_dict(state["model"])
        torch.set_rng_state(state["random"])
        done = state["epochs"]
        if done < schedule.epochs:
            optimiser.load_state_dict(state["optimiser"])
        log.info(f"{name}: resuming after epoch {done}")
    model.train()
    settled_steps = 0
    started = reported = time.monotonic()
    for epoch in range(done, schedule.epochs):
        torch.manual_seed(seed * 100_003 + epoch)  # A resumed run then equals an unbroken one.
        title = f"{name} epoch {epoch + 1}/{schedule.epochs}"
        order = torch.randperm(count).tensor_split(batches)
        total = torch.zeros(())
        for step, rows in enumerate(progress(order, title), epoch * batches):
            rate = schedule.learning_rate * _one_cycle((step + 0.5) / (schedule.epochs * batches))
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            loss = loss_of(rows)
            loss.backward()
            optimiser.step()
            total = total + loss.detach()
        if not total.isfinite():
            raise InputError(f"{title}: the loss is not finite; try another --seed")
        mean_loss = total.item() / batches
        settled_steps = settled_steps + batches if mean_loss < schedule.negligible_loss else 0
        if settled_steps >= _STEPS_TO_SETTLE:
            log.info(f"{title}: loss {mean_loss:.4g}, which leaves nothing to learn")
            break
        now, left = time.monotonic(), schedule.epochs - epoch - 1
        if left and now < reported + _SECONDS_BETWEEN_REPORTS and (epoch or not checkpoint):
            continue
        if checkpoint:
            state = {"model": model.state_dict(), "random": torch.get_rng_state()}
            state["optimiser"] = optimiser.state_dict() if left else {}
            checkpoint.save({name: state | {"epochs": epoch + 1}})
        wait = in_words((now - started) / (epoch + 1 - done) * left)
        remaining = f", {wait} left" if left else ""
        log.info(f"{title}: loss {mean_loss:.4g}{remaining}")
        reported = time.monotonic()
    model.eval()


@torch.no_grad()
def in_batches(
    function: Callable[[Tensor], Tensor], rows: Tensor, size: int = 256, title: str = "measuring"
) -> Tensor:
    return torch.cat([function(batch) for batch in progress(rows.split(size), title)])


def _one_cycle(done: float, warm_up: float = 0.15) -> float:
    if done < warm_up:
        return done / warm_up
    return (1 + math.cos(math.pi * (done - warm_up) / (1 - warm_up))) / 2
