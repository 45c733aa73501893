"""The sentences on patterns, cues and their tests, which the page and the terminal share."""

from collections.abc import Mapping

from cfx_runtime.auditing.findings.pixel_tests import HOSTS
from cfx_runtime.auditing.findings.trials import beats_its_control
from cfx_runtime.auditing.schema import Audit, Finding, Pattern, Trial
from cfx_runtime.auditing.wording import counted


def proofs(tested: Pattern | Finding) -> list[str]:
    """Of the tests that were run."""
    sentences = []
    if pasted := tested["pasted"]:
        sentences.append(
            f"Pasted into {counted(pasted['tried'], 'other image')}, it turns {pasted['flipped']} "
            f"to {tested['predicted']}; other windows turn {pasted['control']}."
        )
    if erased := tested["erased"]:
        sentences.append(
            f"Erasing it from {counted(erased['tried'], 'error')} mends {erased['flipped']}; "
            f"erasing another window mends {erased['control']}."
        )
    return sentences


def patterns_summary(audit: Audit) -> str:
    patterns = audit["patterns"]
    tested = [x["pasted"] for x in patterns if x["pasted"]]
    few = f" With fewer than {HOSTS} images of other classes the test can miss one, so audit more."
    return (
        f"The report shows what the model looks at, in {counted(len(patterns), 'pattern')}. Of the "
        f"{len(tested)} that were pasted into other images, those that beat their control: "
        f"{sum(map(beats_its_control, tested))}. Look for a shortcut among their crops."
    ) + few * (audit["images"] < 2 * HOSTS)


def cue_sentence(name: str, trials: Mapping[str, Trial | None]) -> str:
    if not (ranked := strongest_first(trials)):
        return f"The cue {name} was not tested: no image that the model gets right could be read."
    outcome, trial = ranked[0]
    sways = beats_its_control(trial)
    verdict = "sways the model" if sways else "does not clearly sway the model"
    few = f" With fewer than {HOSTS} images the test can miss a cue, so audit more."
    return (
        f"The cue {name} {verdict}: pasted into {counted(trial['tried'], 'image')}, it turns "
        f"{trial['flipped']} to {outcome}; its control turns {trial['control']}."
    ) + few * (not sways and trial["tried"] < HOSTS)


def strongest_first(trials: Mapping[str, Trial | None]) -> list[tuple[str, Trial]]:
    run = [(name, trial) for name, trial in trials.items() if trial]
    return sorted(run, key=lambda x: (x[1]["p_value"], x[1]["control"] - x[1]["flipped"]))
