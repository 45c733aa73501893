"""The answers of `cfx ray`, in the place of a pass over the files."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cfx_runtime.answers.changes import moved
from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.cases import (
    Cases,
    Truth,
    UnknownLabel,
    cases_of,
    of_unknown_label,
    read_cases,
    skipped_file,
)
from cfx_runtime.auditing.collecting.observing import Observation, observe
from cfx_runtime.auditing.schema import SkippedFile
from cfx_runtime.datasets.csv_files import Row
from cfx_runtime.datasets.labels import Labelling
from cfx_runtime.datasets.listings import Listing
from cfx_runtime.datasets.parquet_tables import column_names
from cfx_runtime.datasets.splits import training_and_held_out
from cfx_runtime.datasets.walking import Cause, Skipped
from cfx_runtime.errors import Error, InputError
from cfx_runtime.image_descriptors import Descriptors

_AGAIN = "run cfx ray with --target-from-labels"
_JOB_FILE = "explanations.parquet"


def ray_output_in(data: Path) -> Path | None:
    """Any other Parquet file is a data set."""
    file = data / _JOB_FILE if data.is_dir() else data
    if file.suffix.lower() != ".parquet" or not file.is_file():
        return None
    is_job = file.name == _JOB_FILE or {"status", "source", "target"} <= {*column_names(file)}
    return file if is_job else None


class RayOutput:
    """Without `--target-from-labels`, the labels are read from the job's folder, and the errors
    that were explained toward another class are explained again here."""

    def __init__(
        self, path: Path, model: AuditedModel, labelling: Labelling, leave_out: Collection[str] = ()
    ) -> None:
        from cfx_runtime.ray.output_file import StoredJob  # It needs an extra.

        self._stored, self._preprocessing = StoredJob(path), model.manifest.preprocessing
        job = self._stored.job
        if job.bundle_id != model.bundle_id:
            raise InputError(
                f"{path} is from the bundle {job.bundle_id}, and this is {model.bundle_id}"
            )
        if model.manifest.multi_label:
            raise InputError(f"{path} has one label's answer for each file; audit the images")
        if job.preprocessed:
            raise InputError(f"an audit takes whole images; {_AGAIN}, and without --preprocessed")
        self._folder, self.method = Path(job.folder), job.method
        self._files = [self._folder / name for name in self._stored.column("file") or []]
        self.cases = self._cases(labelling, leave_out)

    def observe(self, model: AuditedModel) -> Iterator[Observation | SkippedFile]:
        waiting = defaultdict[str, list[Truth]](list)
        for file, truth in zip(self.cases.files[::-1], self.cases.truths[::-1], strict=True):
            waiting[file].append(truth)
        files = map(str, self._files)
        for results in self._stored.batches():
            again = Cases(self._folder, [], [])
            for (result, descriptors), file in zip(results, files, strict=False):
                if not waiting[file]:  # A mask, or a picture of another split.
                    continue
                truth = waiting[file].pop()
                if isinstance(truth, UnknownLabel):
                    yield of_unknown_label(file, truth)
                elif result.error:
                    # Only an image that was read has a box.
                    cause = Cause.NAN if result.box else Cause.UNREADABLE
                    yield skipped_file(file, cause, result.error)
                elif truth == (result.source_index,):
                    right = replace(result, status=Status.ALREADY_TARGET)
                    yield _observation(model, file, truth, right, descriptors)
                elif truth == (result.target_index,):
                    yield _observation(model, file, truth, self._unframed(result), descriptors)
                else:
                    again.files.append(file)
                    again.truths.append(truth)
            for each in observe(model, again):
                if isinstance(each, dict):  # Leaving out errors alone would raise the accuracy.
                    raise InputError(f"an error needs explaining, but {each['error']}; {_AGAIN}")
                yield each
        unseen = [(file, truth) for file, truths in waiting.items() for truth in truths]
        yield from observe(
            model, Cases(self._folder, [x for x, _ in unseen], [y for _, y in unseen])
        )

    def _cases(self, labelling: Labelling, leave_out: Collection[str]) -> Cases:
        job, labels = self._stored.job, self._stored.column("label")
        if labels and (labelling.names_a_table or labelling.label_map):
            raise InputError("the job's rows have their labels; give these settings to cfx ray")
        if not labels and (self._folder.is_dir() or labelling.names_a_table):
            return read_cases(self._folder, labelling, leave_out)
        notes = [*job.notes]
        if not labels:
            labels = [labelling.mapped(x.relative_to(self._folder).parts[0]) for x in self._files]
            notes.append(f"{self._folder} is not there, so a file's label is its first folder")
        skipped = [Skipped(Path(file), Cause(cause), error) for file, cause, error in job.skipped]
        rows = {}
        if splits := self._stored.column("split"):
            pairs = zip(self._files, splits, strict=True)
            rows = {file: [Row(str(file), {"split": split})] for file, split in pairs}
        elif not job.records_splits:  # Its files' folders may still tell them.
            rows = {file: [Row(str(file), {})] for file in self._files}
        listing = Listing(
            self._folder,
            self._files,
            labels,
            skipped,
            notes,
            lost_folders=[*job.lost_folders],
            rows=rows,
            why_not_audited=job.why_not_audited,
        )
        cases = cases_of(training_and_held_out([listing]), labelling.classes, leave_out)
        cells = map(json.loads, self._stored.column("cells") or [])
        return replace(cases, cells=dict(zip(map(str, self._files), cells, strict=False)))

    def _unframed(self, result: Explanation) -> Explanation:
        image, mask = (
            None if x is None else self._preprocessing.unframed(x)
            for x in (result.image, result.mask)
        )
        (down, _), (across, _) = self._preprocessing.borders
        changes = tuple(moved(change, -across, -down) for change in result.changes)
        return replace(result, image=image, mask=mask, changes=changes)


def _observation(
    model: AuditedModel,
    file: str,
    truth: tuple[int, ...],
    result: Explanation,
    descriptors: Descriptors,
) -> Observation:
    """A job without labels stores no descriptors, so they are taken here, if the file is."""
    pixels = None
    if not descriptors:
        with suppress(Error):
            pixels = model.manifest.preprocessing.apply(file)
            descriptors = model.descriptors.of(pixels, result)
    return Observation(file, truth, [result], pixels, descriptors=descriptors)
