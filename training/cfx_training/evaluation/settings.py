"""The settings of an evaluation. The command shows them without importing torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    count: int = 500
    network_steps: int = 1500
    seed: int = 0
