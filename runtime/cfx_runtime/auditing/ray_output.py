"""The answers of `cfx ray`, in the place of a pass over the files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.auditing.cases import Cases, UnknownLabel, class_truths
from cfx_runtime.auditing.model import AuditedModel
from cfx_runtime.auditing.observing import Observation, observe
from cfx_runtime.auditing.records import SkippedFile
from cfx_runtime.errors import InputError

_AGAIN = "run cfx ray with --target-from-labels"


def ray_output_in(data: Path) -> Path | None:
    file = data / "explanations.parquet" if data.is_dir() else data
    return file if file.suffix.lower() == ".parquet" and file.is_file() else None


class RayOutput:
    """Without `--target-from-labels`, a file's label is its first folder, and the errors that were
    explained toward another class are explained again here."""

    def __init__(self, path: Path, model: AuditedModel) -> None:
        from cfx_runtime.ray.stored import StoredJob  # It needs an extra.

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
        names = self._stored.column("file") or []
        labels = self._stored.column("label") or [PurePath(name).parts[0] for name in names]
        files = [str(Path(job.folder, name)) for name in names]
        self.cases = Cases(Path(job.folder), files, class_truths(labels, model.manifest))
        self.method = job.method

    def observe(self, model: AuditedModel) -> Iterator[Observation | SkippedFile]:
        cases = zip(self.cases.files, self.cases.truths, strict=True)
        for results in self._stored.batches():
            again = Cases(self.cases.folder, [], [])
            for result, (file, truth) in zip(results, cases, strict=False):
                if isinstance(truth, UnknownLabel):
                    yield SkippedFile(file=file, error=truth.error, label=truth.label)
                elif result.error:
                    yield SkippedFile(file=file, error=result.error, label=None)
                elif truth == (result.source_index,):
                    yield Observation(file, truth, [replace(result, status=Status.ALREADY_TARGET)])
                elif truth == (result.target_index,):
                    yield Observation(file, truth, [self._unframed(result)])
                else:
                    again.files.append(file)
                    again.truths.append(truth)
            for each in observe(model, again):
                if isinstance(each, dict):  # Leaving out errors alone would raise the accuracy.
                    raise InputError(f"an error needs explaining, but {each['error']}; {_AGAIN}")
                yield each

    def _unframed(self, result: Explanation) -> Explanation:
        image, mask = (
            None if x is None else self._preprocessing.unframed(x)
            for x in (result.image, result.mask)
        )
        return replace(result, image=image, mask=mask)
