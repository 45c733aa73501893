"""One pass over the files: read each once, and explain what the model gets wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.cases import (
    Cases,
    UnknownLabel,
    of_unknown_label,
    skipped_file,
)
from cfx_runtime.auditing.schema import SkippedFile
from cfx_runtime.datasets.walking import Cause
from cfx_runtime.errors import Error
from cfx_runtime.image_descriptors import Descriptors
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.warning_codes import Warnings


@dataclass(frozen=True)
class Observation:
    """`results` are as `AuditedModel.answers` gives them, and `pixels` what the model saw."""

    file: str
    truth: tuple[int, ...]
    results: Sequence[Explanation]
    pixels: Pixels | None = None
    file_warnings: Warnings = ()
    descriptors: Descriptors = field(default_factory=dict)


def observe(model: AuditedModel, cases: Cases) -> Iterator[Observation | SkippedFile]:
    for start in range(0, len(cases.files), model.chunk_size):
        chunk = slice(start, start + model.chunk_size)
        files, truths, pictures, warnings = [], [], [], []
        for file, truth in zip(cases.files[chunk], cases.truths[chunk], strict=True):
            if isinstance(truth, UnknownLabel):
                yield of_unknown_label(file, truth)
                continue
            try:
                pixels, view = model.manifest.preprocessing.read(file)
            except Error as error:
                yield skipped_file(file, Cause.UNREADABLE, str(error))
                continue
            files.append(file)
            truths.append(truth)
            pictures.append(pixels)
            warnings.append(view.warnings)
        results = model.answers(np.stack(pictures), truths) if files else []
        for file, truth, answers, pixels, drawn in zip(
            files, truths, results, pictures, warnings, strict=True
        ):
            if answers[0].error:
                yield skipped_file(file, Cause.NAN, answers[0].error)
            else:
                descriptors = model.descriptors.of(pixels, answers[0])
                yield Observation(file, truth, answers, pixels, drawn, descriptors)
