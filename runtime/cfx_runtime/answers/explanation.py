"""What a search returns."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.answers import sentences
from cfx_runtime.answers.fields import Fields, Given
from cfx_runtime.answers.pngs import as_png, from_png
from cfx_runtime.answers.status import Status
from cfx_runtime.answers.strict_json import strict
from cfx_runtime.errors import InputError, InputTypeError
from cfx_runtime.inputs.images import ImageSource
from cfx_runtime.warning_codes import CodedWarning


class Explanation(Fields):
    """One answer. Unless `status` is `found`, it is the best attempt and no counterfactual.

    The answer is `image` or `concepts`, as the method gives, and `probability` is the target's for
    it. `extras` holds the further outputs that the method declares, by name. With `invalid_input`,
    `error` says why, and the classes and numbers are `None`. For a multi-label model, `source`
    and `target` read `X` or `no X`, and both indices are the label's.

    `mask` is the share of each pixel of `image` that is new, for a method that edits the input.
    `box` is (left, top, right, bottom) of the part of the given image that the model saw.
    `source_probability` is the source's for the given image. `options` are those that the search
    ran with, defaults included; `True` stands for an array or a region that was given.

    `seen` are the concepts that the image shows, strongest first, and `ungrounded` those that a
    grounded search had to use without evidence. With `maps=True`, `maps` has one for each "less"
    concept of the sentence, in 0..1 over `box`. `faint` are the next strongest after `seen`.

    `warning_codes` has a stable name for each of `warnings`, whose words may change.
    `changes` are the steps of a `patch`, or the defect that an `edit` has pasted in.
    """

    # In a slot, so that `vars`, `asdict` and `to_dict` hold nothing of the user's image.
    __slots__ = ("_given",)
    _given: Given | None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Explanation":
        """The reverse of `to_dict`, which also reads a row of the Ray stage.

        Keys that are no field, such as `file`, are left out.

        Raises:
            ValueError, TypeError: It is not what `to_dict` gives.
        """
        if not isinstance(stored, Mapping):
            raise InputTypeError(f"a stored answer is a dict, not {type(stored).__name__}")
        # In a Ray row, the prefix sets a field apart from a data set's own column.
        keys = {
            x.name: key for x in fields(cls) for key in (x.name, f"cfx_{x.name}") if key in stored
        }
        given: dict[str, Any] = {"warnings": []} | {name: stored[key] for name, key in keys.items()}
        if given.get("error"):  # `cfx explain --json` prints no more for a bad file.
            given.setdefault("status", Status.INVALID_INPUT)
        elif missing := {"status", "source", "target", "probability"} - given.keys():
            raise InputError(f"this is no stored answer: it lacks {', '.join(sorted(missing))}")
        try:
            return cls(**{name: _from_column(name, x) for name, x in given.items()})
        except (ValueError, TypeError, OverflowError, OSError, AttributeError) as error:
            raise InputError(f"the stored answer is damaged: {error}") from error

    def to_dict(self) -> dict[str, Any]:
        """Every field as strict JSON: arrays are nested lists, and NaN is `None`."""
        return {name: strict(x) for name, x in vars(self).items()} | {"status": self.status.value}

    @property
    def sentence(self) -> str:
        """For people: what the model said and how surely, and then what would change that."""
        return sentences.sentence(self)

    def figure(self, image: ImageSource | None = None) -> Image.Image:
        """The sentence, the untouched image, the answer and the warnings, as one picture.

        Args:
            image: The image that was explained. Without it, the figure shows the part that the
                model saw, which a result from `from_dict` or `explain_features` does not have.

        Raises:
            ValueError, TypeError, FileNotFoundError: `image` cannot be read.
        """
        # A process that draws nothing starts sooner without the fonts and the layout.
        from cfx_runtime.answers.figures import figure

        return figure(self, given_to(self), image)

    def _repr_png_(self) -> bytes:
        return as_png(np.asarray(self.figure()))

    def __str__(self) -> str:
        return self.sentence


def given_to(result: Explanation) -> Given | None:
    return getattr(result, "_given", None)


def keep_given(results: Iterable[Explanation], given: Iterable[Given | None]) -> None:
    for result, each in zip(results, given, strict=True):
        object.__setattr__(result, "_given", each)  # A frozen class's own is slower.


def probability_of(
    name: str | None, index: int | None, row: NDArray[np.float32], classes: Sequence[str]
) -> float:
    """Of a result's source or target, in a row from `predict`. It may be a label's `no X`."""
    assert index is not None
    return float(row[index] if name == classes[index] else 1 - row[index])


def with_warning(
    results: list[Explanation], positions: Iterable[int], warning: CodedWarning
) -> list[Explanation]:
    for index in positions:
        old = results[index]
        texts, codes = (*old.warnings, warning.message), (*old.warning_codes, warning.code)
        results[index] = replace(old, warnings=texts, warning_codes=codes)
        keep_given([results[index]], [given_to(old)])
    return results


def _from_column(name: str, value: Any) -> Any:
    """A Ray row's form of a field, as `to_dict` has it."""
    if name == "image" and isinstance(value, bytes):
        return from_png(value, np.uint8)
    if name == "options" and isinstance(value, str):
        return json.loads(value)
    if name in ("maps", "extras"):
        return dict(value or ())
    if name in ("concepts", "seen", "faint") and isinstance(value, list):
        number = "weight" if name == "concepts" else "strength"
        return [[x.get("name"), x.get(number)] if isinstance(x, dict) else x for x in value]
    return value
