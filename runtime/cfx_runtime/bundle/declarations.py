"""What a method takes and gives, by name. docs/bundle.md explains each type."""

from dataclasses import dataclass
from typing import Literal

from cfx_runtime.warning_codes import OUT_OF_DISTRIBUTION, POOR_RECONSTRUCTION

# Stands in for minus infinity, which would turn products with zero into NaN.
LOWEST = -1e30

OutputType = Literal["array", "count", "flag", "number"]


@dataclass(frozen=True)
class Option:
    """One number for each image, in a column of a tensor. Each step rule has its own default."""

    type: Literal["count", "flag", "number", "non_negative", "positive", "probability", "target"]
    tensor: str
    column: int = 0
    help: str = ""


@dataclass(frozen=True)
class Input:
    """One array for each image, filled with `default` unless the caller gives it.

    `chosen` and `excluded` are given as names among the method's concepts, and become 1 for each
    concept that stays in. A `mask` is given at its image's size, and is resized and cropped with
    it. Inputs that share a tensor are multiplied.
    """

    type: Literal["array", "chosen", "excluded", "mask"]
    tensor: str
    shape: tuple[int, ...]
    default: float = 1.0
    help: str = ""


@dataclass(frozen=True)
class Output:
    """A column of a tensor or, as an `array`, all of it, with `shape` for each image.

    All columns are of one tensor. One with a `warning` reaches the caller only as that text, when
    it is above `limit`. The warning's code is the output's name, or what `WARNING_CODES` gives.
    """

    type: OutputType
    tensor: str
    column: int = 0
    shape: tuple[int, ...] = ()
    limit: float | None = None
    warning: str | None = None

    def warns(self, value: float) -> str | None:
        if self.warning is None or self.limit is None or not value > self.limit:
            return None
        for digits in range(2, 7):  # Enough to show that the value is past the limit.
            past, limit = (f"{float(f'{x:.{digits}g}'):g}" for x in (value, self.limit))
            if past != limit:
                break
        return self.warning.replace("{value}", past).replace("{limit}", limit)


# The numbers that every method gives, as columns of one tensor.
REPORTED: dict[str, OutputType] = {
    "source_index": "count",
    "target_index": "count",
    "probability_before": "number",
    "steps": "count",
    "score": "number",
    "probability": "number",
    "confirmed": "flag",
    "distance": "number",
}
COMMON_OUTPUTS = frozenset({*REPORTED, "answer", "point"})
# The method whose search the host runs. It has no vector, and so no `point`.
PATCH = "patch"
ADJUST = "adjust"
# The output of a method that changes only part of the picture: how much of each pixel is new.
MASK = "mask"
# Those of a grounded method: the highest strengths, their concepts, and how many of those the
# image shows; and 1 for each concept that the answer used without evidence.
STRENGTHS, STRONGEST, SEEN, UNGROUNDED = EVIDENCE = ("strengths", "strongest", "seen", "ungrounded")
# The output of the graph `locate`.
MAPS = "maps"
# A column that bundles of format 1 lack.
SOURCE_PROBABILITY = "source_probability"
# The out-of-distribution score, under the name that it has in stored graphs.
OOD_SCORE = "novelty"
WARNING_CODES = {
    "reconstruction_error": POOR_RECONSTRUCTION.code,
    OOD_SCORE: OUT_OF_DISTRIBUTION.code,
}

# Those of cfx's own methods, which `cfx explain --help` shows without a bundle.
STANDARD_OPTIONS = {
    option.tensor: option
    for option in (
        Option("target", "target", help="A class name or index. By default, the runner-up."),
        Option("probability", "confidence", help="The probability to reach, before any decoding."),
        Option("count", "max_steps", help="Give up after this many steps."),
        Option("positive", "learning_rate", help="For adam and sgd."),
        Option("non_negative", "distance_weight", help="The weight of adam's and sgd's distance."),
        Option("positive", "radius", help="The longest step, or a sparse rule's largest weight."),
        Option("flag", "add", help="Let patch add other images' pixels if erasing is not enough."),
        Option("flag", "borrow", help="Let patch use the training pictures in the bundle."),
        Option("flag", "grounded", help="Use concepts for which the image gives evidence."),
    )
}


def patch_defaults(has_gradient: bool) -> dict[str, bool | int | float | None]:
    """The runtime holds the search of `patch`, and so these go with it, for bundles of any format.

    The steps keep a search near 25 predictions. Without a gradient, the evidence takes 16 of those.
    """
    return {"confidence": None, "max_steps": 11 if has_gradient else 6, "add": True, "borrow": True}


def concept_inputs(count: int) -> dict[str, Input]:
    return {
        "concepts": Input("chosen", "allowed", (count,), help="Use only these concepts."),
        "exclude": Input("excluded", "allowed", (count,), help="Never use these concepts."),
    }


STANDARD_INPUTS = concept_inputs(0) | {"region": Input("mask", "region", ())}
