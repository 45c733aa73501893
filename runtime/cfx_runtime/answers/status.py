"""How a search ended."""

from enum import StrEnum


class Status(StrEnum):
    """Only `found` is a counterfactual. docs/library.md says what to do about each other one."""

    FOUND = "found"
    ALREADY_TARGET = "already_target"
    STEP_LIMIT = "step_limit"
    TIME_LIMIT = "time_limit"
    STALLED = "stalled"
    NOT_CONFIRMED = "not_confirmed"
    INVALID_INPUT = "invalid_input"
