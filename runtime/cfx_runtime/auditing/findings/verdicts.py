"""The sentences on patterns, cues and their tests, which the page and the terminal share."""

from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import cast

from cfx_runtime.auditing.findings import adjustment_words
from cfx_runtime.auditing.findings.pixel_tests import HOSTS
from cfx_runtime.auditing.findings.trials import beats_its_control, pushes
from cfx_runtime.auditing.schema import Adjustment, Finding, Pattern, Trial
from cfx_runtime.auditing.wording import counted, percent

# A cue's test for each class.
CueTrials = Mapping[str, Trial | None]


class Verdict(Enum):
    """What a test says of a change, the strongest first."""

    SWAYS = "sways the model"
    PUSHES = "pushes the model, but seldom flips it"
    UNCLEAR = "no clear effect"
    UNTESTED = "not tested"


def verdict(trial: Trial | None) -> Verdict:
    if trial is None:
        return Verdict.UNTESTED
    if beats_its_control(trial):
        return Verdict.SWAYS
    return Verdict.PUSHES if pushes(trial) else Verdict.UNCLEAR


def of_adjustment(adjustment: Adjustment) -> Verdict:
    if adjustment["sways"]:
        return Verdict.SWAYS
    return verdict(adjustment["shifted"])


def strength(trial: Trial | None) -> tuple[int, float, float]:
    """A key that sorts the strongest first: by verdict, then by flips, then by log-odds."""
    rank = [*Verdict].index(verdict(trial))
    if trial is None:
        return rank, 0, 0
    shift = trial.get("log_odds")
    flips = trial["flipped"] / trial["tried"]
    return rank, -flips, shift["control"] - shift["change"] if shift else 0


def proofs(tested: Pattern | Finding) -> list[str]:
    """Of the tests that were run."""
    if "adjustment" in tested:
        return adjustment_words.proofs(cast(Finding, tested)["adjustment"])
    sentences, pasted, erased = [], tested["pasted"], tested["erased"]
    if pasted:
        sentences.append(_flips(pasted, tested["predicted"]))
    if erased:
        sentences.append(
            f"Erasing it from {counted(erased['tried'], 'wrongly predicted image')} corrects "
            f"{erased['flipped']} of them, while erasing another part corrects {erased['control']}."
        )
    return [*sentences, *_log_odds(pasted, tested["predicted"])]


def _flips(pasted: Trial, predicted: str) -> str:
    return (
        f"Pasting it into {counted(pasted['tried'], 'image')} of other classes flips "
        f"{pasted['flipped']} of them to {predicted}, while pasting an unrelated crop flips "
        f"{pasted['control']}."
    )


def _log_odds(pasted: Trial | None, predicted: str) -> list[str]:
    """Empty where the model does not give them."""
    shift = pasted.get("log_odds") if pasted else None
    if shift is None:
        return []
    return [
        f"On average, pasting it changes the log-odds of {predicted} by "
        f"{_signed(shift['change'])}, and the unrelated crop by {_signed(shift['control'])}."
    ]


def _signed(number: float) -> str:
    return f"{number:+z.1f}".replace("-", "\N{MINUS SIGN}")


def pattern_use(pattern: Pattern) -> str:
    images, errors = len(pattern["files"]), pattern["errors"]
    in_training = (
        f"The model relies on this in {percent(pattern['training_share'])} of the training images "
        f"that it predicts as {pattern['predicted']}"
    )
    if not images:
        return f"{in_training}, but in none of the audited images."
    return (
        f"{in_training}. It relies on it in {images:,} of the audited images, and gets "
        f"{errors or 'none'} of them wrong."
    )


def cue_headline(file: str, trials: CueTrials) -> str:
    ranked = strongest_first(trials)
    outcomes = {
        Verdict.SWAYS: "sways the model",
        Verdict.PUSHES: "pushes the model, but seldom flips its prediction",
        Verdict.UNCLEAR: "does not clearly sway the model",
        Verdict.UNTESTED: "was not tested: no image that the model gets right could be read",
    }
    return f"The cue {Path(file).name} {outcomes[verdict(ranked[0][1] if ranked else None)]}."


def cue_proofs(trials: CueTrials) -> list[str]:
    """Of the class that it favours most."""
    ranked = strongest_first(trials)
    if not ranked:
        return []
    predicted, trial = ranked[0]
    sentences = [_flips(trial, predicted), *_log_odds(trial, predicted)]
    if trial["tried"] < HOSTS and not beats_its_control(trial):
        sentences.append(f"With fewer than {HOSTS} images the test can miss a cue, so audit more.")
    return sentences


def strongest_first(trials: CueTrials) -> list[tuple[str, Trial]]:
    run = [(name, trial) for name, trial in trials.items() if trial]
    return sorted(run, key=lambda each: strength(each[1]))
