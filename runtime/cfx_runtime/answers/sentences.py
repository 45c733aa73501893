"""An answer in words."""

import math

from cfx_runtime.adjustments.controls import in_words
from cfx_runtime.answers.fields import MOST_NAMED, Fields
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.declarations import ADJUST
from cfx_runtime.warning_codes import NO_TARGET_MEASURES

_WHY_NOT = {
    Status.STEP_LIMIT: "the search ran out of steps",
    Status.STALLED: "no change that is allowed came any nearer",
    Status.TIME_LIMIT: "the search ran out of time",
    Status.NOT_CONFIRMED: "the search ended, but the model does not agree with its result",
}
_ADJUSTING_FELL_SHORT = "adjusting the picture toward its training images was not enough"
_REGION_TOO_NARROW = "what decides the class may lie outside it, so try a wider one"


def sentence(result: Fields) -> str:
    """It starts with what the model said, so that the target cannot be read as a verdict."""
    if result.status is Status.INVALID_INPUT:
        return f"Not explained: {result.error}"
    called = f"Called {surely(result.source, result.source_probability)}"
    if result.status is Status.ALREADY_TARGET:
        return f"{called}, which is the target already."
    return f"{called}. {what_would_change(result)}"


def what_would_change(result: Fields) -> str:
    """The rest of the sentence, for an image that was searched."""
    if changed_nothing(result):
        stays = f"{result.target} stays at {percent(result.probability)}"
        return f"{_failure(result)}. Nothing was changed, so {stays}."
    if result.method == ADJUST:
        return f"{_adjustment(result)}."
    change = _change(result)
    if result.status is not Status.FOUND:
        best = f"The best attempt, with {change}, gives" if change else "The best attempt gives"
        reached = f"{best} {result.target} a probability of {percent(result.probability)}."
        return f"{_failure(result)}. {reached}"
    answer = f"It would be {surely(result.target, result.probability)} with {change or 'no change'}"
    if any(change.kind != "erased" for change in result.changes):
        lesson = f"what the model takes for {result.target}, not why it said {result.source}"
        new = "What was added" if has_addition(result) else "The filling itself"
        return f"{answer}. {new} shows {lesson}."
    return f"{answer}."


def surely(name: str | None, probability: float | None) -> str:
    """A bundle of format 1 may not give the probability."""
    return f"{name}" if probability is None else f"{name} ({percent(probability)})"


def percent(share: float | None) -> str:
    """Never 0% or 100%, which rounding would claim of many a model."""
    if share is None or math.isnan(share):
        return "unknown"
    return "under 1%" if share <= 0.005 else "over 99%" if share >= 0.995 else f"{share:.0%}"


def changed_nothing(result: Fields) -> bool:
    """Whether a search that edits the picture failed, and left it as it was, to the eye."""
    if result.method == ADJUST:
        return result.status is not Status.FOUND and not result.concepts
    if result.mask is None or result.status is Status.FOUND:
        return False
    # An edit may fill black with black. Its distance is a sum over pixels of 0..1.
    return not result.mask.any() or (result.distance is not None and result.distance < 0.1)


def has_addition(result: Fields) -> bool:
    return any(change.kind == "added" for change in result.changes)


def concept_change(name: str, weight: float) -> str:
    return f'{"more" if weight > 0 else "less"} "{name}"'


def concept_note(result: Fields, name: str, weight: float) -> str:
    """A control's amount in words, or why a concept is ungrounded, which agrees with `seen`."""
    if result.method == ADJUST:
        return f" ({in_words(name, weight)})"
    if name not in result.ungrounded:
        return ""
    if name in dict(result.seen):
        reason = "already seen here" if weight > 0 else f"{result.target} shows as much"
    else:
        reason = f"no sign that {result.target} has more" if weight > 0 else "not clearly seen here"
    return f" ({reason})"


def _adjustment(result: Fields) -> str:
    subject = "the region" if result.options.get("region") else "it"
    change = with_and([in_words(*pair) for pair in result.concepts] or ["as it is"])
    if result.status is Status.FOUND:
        return f"It would be {surely(result.target, result.probability)} if {subject} were {change}"
    reached = f"{result.target} would reach only {percent(result.probability)}"
    return f"{_failure(result)}. If {subject} were {change}, {reached}"


def _change(result: Fields) -> str:
    """What follows "with". It is empty if nothing changed."""
    if result.concepts:
        named = result.concepts[:MOST_NAMED]
        parts = [concept_change(*pair) + concept_note(result, *pair) for pair in named]
        if rest := len(result.concepts) - len(parts):
            parts.append(_counted(rest, "smaller change", "smaller changes"))
        return with_and(parts)
    if result.changes:
        return _patches(result)
    if result.mask is None:
        return "" if result.image is None else "the whole picture redrawn"
    area = float((result.mask > 0).mean())
    return f"{percent(area)} of the picture edited" if area else ""


def _patches(result: Fields) -> str:
    """A change may have many holes, so the area is told, and not a count of places."""
    area = "a part" if result.mask is None else percent(float((result.mask > 0).mean()))
    fillings = [change for change in result.changes if change.kind != "added"]
    done = " or ".join(sorted({change.kind for change in fillings}))
    borrowed = {change.source for change in fillings if change.source}
    if borrowed:
        done += f" (filled in from {'other images' if len(borrowed) > 1 else 'another image'})"
    added = len(result.changes) - len(fillings)
    if not added:
        return f"{area} of the picture {done}"
    patches = _counted(added, "patch added from another image", "patches added from other images")
    return f"{f'a part {done} and ' if fillings else ''}{patches}, covering {area} of the picture"


def _failure(result: Fields) -> str:
    confidence = result.options.get("confidence")
    wanted = f"{result.target} at {100 * confidence:g}%" if confidence else result.target
    if NO_TARGET_MEASURES.code in result.warning_codes:
        return f"No way to {wanted} was found: it has no training images to adjust toward"
    if result.options.get("region") and result.status in (Status.STEP_LIMIT, Status.STALLED):
        return f"No way to {wanted} was found inside the region: {_REGION_TOO_NARROW}"
    if result.method == ADJUST and result.status is Status.STALLED:
        return f"No way to {wanted} was found: {_ADJUSTING_FELL_SHORT}"
    return f"No way to {wanted} was found: {_WHY_NOT[result.status]}"


def _counted(count: int, one: str, several: str) -> str:
    return f"{count} {one if count == 1 else several}" if count else ""


def with_and(parts: list[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
