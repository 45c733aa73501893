"""`cfx.audit`."""

import logging
import operator
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfx_runtime.auditing import wording
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.cases import Cases, read_cases
from cfx_runtime.auditing.collecting.left_out import (
    accuracy_leaves_out,
    too_much_left_out,
    unknown_label_notes,
)
from cfx_runtime.auditing.collecting.observing import Observation, observe
from cfx_runtime.auditing.collecting.ray_output import RayOutput, ray_output_in
from cfx_runtime.auditing.collecting.tally import Tally, outcome_names
from cfx_runtime.auditing.collecting.thumbnails import Thumbnails
from cfx_runtime.auditing.collecting.training_data import find_training_data
from cfx_runtime.auditing.collecting.training_images import TrainingImages
from cfx_runtime.auditing.data_checks.duplicates import Duplicates
from cfx_runtime.auditing.data_checks.groups import Groups, columns_named
from cfx_runtime.auditing.data_checks.setup_faults import setup_warnings
from cfx_runtime.auditing.data_checks.wrong_labels import suspect_labels
from cfx_runtime.auditing.findings.causes import find_causes
from cfx_runtime.auditing.findings.cues import Cue, read_cues
from cfx_runtime.auditing.findings.words import errors_not_compared, find
from cfx_runtime.auditing.gate.baseline import read_baseline
from cfx_runtime.auditing.gate.comparison import compare
from cfx_runtime.auditing.report.page import REPORT_FILE, page
from cfx_runtime.auditing.schema import AUDIT_VERSION, Audit, store
from cfx_runtime.datasets.labels import Labelling, LabelMap
from cfx_runtime.errors import InputError, InputTypeError
from cfx_runtime.explainer import Explainer
from cfx_runtime.folders import check_replaceable, replacing, resolved
from cfx_runtime.progress import progress

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]

_MOST_FILE_WARNINGS = 5


def audit(
    explainer: Explainer,
    data: Location,
    out: Location,
    baseline: Location | None = None,
    *,
    train: Location | None = None,
    cues: Iterable[Location] = (),
    group_by: Iterable[str] = (),
    leave_out: Iterable[str] = (),
    labels: Location | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    label_map: LabelMap | None = None,
) -> dict[str, Any]:
    """Explain every error toward its label, and write `audit.json` and `report.html` to `out`.

    Returns what `audit.json` holds. Progress is logged at INFO.

    Args:
        explainer: What `load` returns.
        data: Class folders, a table of labels, or the output of `cfx ray`.
        out: A new or empty folder, or an earlier audit, which is replaced at the end.
        baseline: An earlier `audit.json`. The result's `baseline` says what got worse.
        train: The training images, for leaks and each error's nearest. By default they are those
            of `data`, or those in a `train` beside it.
        cues: Pictures of suspects, such as a logo with a transparent background, at the scale of
            the images. Each is pasted into images that the model gets right, beside a control.
        group_by: Columns of the table of labels, such as a site or a camera. The result's `groups`
            has the accuracy for each of their values.
        leave_out: Labels that are not to be scored, and causes for which files may be skipped. If
            a whole class or over a tenth of the images is skipped beyond these, the result's
            `too_much_left_out` says so. Nothing is raised for it.
        labels: The table that labels the folder `data`.
        file_column, label_column: The table's columns, where they are not evident.
        label_map: The class that a label counts as, such as `{"crack": "flawed"}`.

    Raises:
        ValueError: The data has no labels of this bundle or no readable image, or the baseline is
            no audit or lies in `out`.
        TypeError: An argument is of the wrong type.
        FileNotFoundError: The data or the baseline is not there.
        FileExistsError: `out` holds files that no audit wrote.
    """
    if not isinstance(explainer, Explainer):
        raise InputTypeError(f"pass the explainer that cfx.load gives, not {explainer!r:.60}")
    paths = {"data": data, "out": out, "baseline": baseline or "", "train": train or ""}
    for name, path in paths.items():
        if not isinstance(path, str | os.PathLike):
            raise InputTypeError(f"{name} is a path, not {type(path).__name__}")
    model = AuditedModel(explainer)
    manifest = model.manifest
    labelling = Labelling(labels, file_column, label_column, label_map, manifest.label_classes)
    leave_out = _names(leave_out, "leave_out is a list of labels or causes")
    group_by = _names(group_by, "group_by is a list of columns")
    check_replaceable(Path(out))
    # Else a gate that failed would pass when run again.
    if baseline is not None and resolved(baseline).is_relative_to(resolved(out)):
        raise InputError(f"this audit would replace its baseline {baseline}; write it elsewhere")
    classes, suspects = outcome_names(manifest), read_cues(cues, manifest.preprocessing)
    before = (
        read_baseline(Path(baseline), classes, manifest.multi_label)
        if baseline is not None
        else None
    )
    if stored := ray_output_in(Path(data)):
        job = RayOutput(stored, model, labelling, leave_out)
        model = AuditedModel(explainer, job.method)
        cases, observations = job.cases, job.observe(model)
        source = cases.folder
    else:
        cases = read_cases(Path(data), labelling, leave_out)
        observations, source = observe(model, cases), Path(data)
    columns = columns_named(group_by, cases)
    given = None if train is None else Path(train)
    trained_on = find_training_data(model, given, source, cases.training, labelling)
    if trained_on.index:
        model.use_training_images(trained_on.index)
    cases = replace(cases, notes=[*cases.notes, *trained_on.notes])

    tally = Tally(manifest, model.method, cases.folder)
    tally.skipped += cases.skipped
    thumbnails = Thumbnails(model)
    log.info(f"auditing {wording.counted(len(cases.files), 'image')}")
    for each in progress(observations, "images", len(cases.files)):
        if isinstance(each, Observation):
            named = replace(each, results=[*map(model.named, each.results)])
            for row, result in tally.add(named):
                thumbnails.add(each, row, result)
        else:
            tally.skipped.append(each)
    if not tally.truth_of:
        raise InputError(f"none of the images can be used: {tally.skipped[0]['error']}")

    training = TrainingImages(trained_on.index, tally) if trained_on.index else None
    found = _conclusions(model, cases, tally, thumbnails, training, suspects, columns)
    found["too_much_left_out"] = too_much_left_out(tally, cases, leave_out)
    found["baseline"] = compare(before, found, {*classes}) if before else None
    for text in found["warnings"]:
        log.warning(f"Warning: {text}")
    with replacing(Path(out)) as folder:
        (folder / REPORT_FILE).write_text(
            page(found, thumbnails, model, training), "utf-8", "backslashreplace"
        )
        store(found, folder)  # Last, since the page needs the names by which the files open.
    return dict(found)


def _names(given: object, expected: str) -> list[str]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InputTypeError(f"{expected}, not {given!r:.60}")
    return [*map(str, given)]


def _conclusions(
    model: AuditedModel,
    cases: Cases,
    tally: Tally,
    thumbnails: Thumbnails,
    training: TrainingImages | None,
    cues: list[Cue],
    columns: list[str],
) -> Audit:
    duplicates = Duplicates(tally, training, model)
    tally.repeats = duplicates.repeats()
    if training:
        training.add_nearest()
    words, tried = ([], None) if model.prevalence is None else find(tally, model.prevalence)
    causes = find_causes(model, tally, training, words, cues)
    findings = causes.findings
    file_warnings = [
        f"{wording.counted(n, 'image')}: {text}"
        for text, n in tally.file_warnings.most_common(_MOST_FILE_WARNINGS)
    ]
    limits = wording.limits(tally.manifest, tally.method, model.prevalence is not None)
    limits += causes.notes + duplicates.notes()
    notes = [*unknown_label_notes(tally), *cases.notes, *limits]
    if tried is not None and (alone := errors_not_compared(tally)):
        notes.append(
            f"the tests for findings leave out {alone:,} of the {len(tally.errors):,} errors, "
            "since no other image has the same set of labels"
        )
    warnings = setup_warnings(tally)
    numbered = [*enumerate(findings, 1)][::-1]  # An error of two findings goes to the first.
    numbers = {(y, x["predicted"]): n for n, x in numbered for y in x["files"]}
    for row in tally.errors:
        row["finding"] = numbers.get((row["file"], row["predicted"]))
    suspects = suspect_labels(tally, duplicates.contradicted(), causes.explained)
    groups = Groups(columns, cases, tally)
    by_file = operator.itemgetter("file")
    outliers = sorted(tally.out_of_distribution, key=by_file)
    places = [sums.described(name) for name, sums in thumbnails.places.items()]
    return {
        "format_version": AUDIT_VERSION,
        "bundle_id": model.bundle_id,
        "folder": str(tally.folder),
        "multi_label": model.manifest.multi_label,
        **tally.overall(),
        "accuracy_leaves_out": accuracy_leaves_out(tally, cases),
        "too_much_left_out": None,
        "warnings": [x.message for x in warnings],
        "warning_codes": [x.code for x in warnings],
        "notes": notes + file_warnings,
        "not_tested": [x for x in limits if x not in tally.method.cautions],
        "findings": findings,
        "pairs_tried": tried,
        "patterns": causes.patterns,
        "cues": causes.cues,
        "adjustments": causes.adjustments,
        "places": sorted(places, key=lambda place: (-place["count"], place["predicted"])),
        "classes": tally.classes(),
        "groups": groups.described(),
        "group_gaps": groups.gaps(),
        "confusions": tally.confusions(),
        "labels_to_check": suspects.listed,
        "labels_explained": suspects.explained,
        **duplicates.described(),
        "unfamiliar": outliers if tally.tells_out_of_distribution else None,
        "errors": sorted(tally.errors, key=lambda row: (-(row["probability"] or 0), row["file"])),
        "skipped": sorted(tally.skipped, key=by_file),
        "method": model.method_name,
        "baseline": None,
        "concepts": [] if tried is None else [*tally.method.concepts],
        "files": tally.file_groups(),
    }
