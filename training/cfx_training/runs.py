"""The folder that training writes and the export reads. docs/bundle.md describes it."""

import hashlib
import io
import json
import os
import pickle
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch

from cfx_runtime.bundle import records
from cfx_runtime.bundle.reading import read_checked, read_versioned
from cfx_runtime.errors import BundleError, InputError, MissingFileError
from cfx_runtime.folders import check_replaceable, replacing
from cfx_runtime.inputs.preprocessing import Preprocessing

RUN_FORMAT_VERSION = 4
RUN_FILE = "run.json"
CHECKPOINT_FILE = "checkpoint.pt"
# The first release left the second of these behind if it was killed.
_UNFINISHED = (CHECKPOINT_FILE, f"{CHECKPOINT_FILE}.part")


@dataclass(frozen=True)
class RunIndex:
    """The content of `run.json`. `model` is particular to the kind of run."""

    kind: Literal["clarity", "countex", "patches"]
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    model: dict[str, Any]
    quality: dict[str, float]
    files: dict[str, str] = field(default_factory=dict)
    format_version: int = RUN_FORMAT_VERSION
    weight_digests: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    index: RunIndex
    files: dict[str, bytes]

    def tensors(self, name: str) -> dict[str, torch.Tensor]:
        try:
            return dict(torch.load(io.BytesIO(self.files[name]), "cpu", weights_only=True))
        except pickle.UnpicklingError as error:
            raise BundleError(
                f"the run's {name} is not plain tensors, and loading it could run code; train again"
            ) from error


def tensor_file(tensors: Mapping[str, torch.Tensor]) -> bytes:
    file = io.BytesIO()
    # A view would drag its whole storage into the file.
    torch.save({name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}, file)
    return file.getvalue()


def check_run_folder(folder: Path) -> None:
    check_replaceable(folder, RUN_FILE, _UNFINISHED)


def write_run(folder: Path, index: RunIndex, files: Mapping[str, bytes]) -> None:
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    with replacing(folder, RUN_FILE, _UNFINISHED) as new:
        for name, content in files.items():
            (new / name).write_bytes(content)
        text = json.dumps(asdict(replace(index, files=digests)), indent=1)
        (new / RUN_FILE).write_text(text + "\n")


def read_run(path: str | os.PathLike[str]) -> Run:
    folder = Path(path)
    if not (folder / RUN_FILE).is_file():
        if (folder / CHECKPOINT_FILE).exists():
            raise MissingFileError(f"{folder} is unfinished; repeat cfx-train, and it resumes")
        raise MissingFileError(f"{folder} is not a training run: it has no {RUN_FILE}")
    fields = read_versioned((folder / RUN_FILE).read_bytes(), RUN_FORMAT_VERSION, folder / RUN_FILE)
    try:
        index = records.parse(RunIndex, fields, "run")
    except InputError as error:
        raise BundleError(f"{folder / RUN_FILE} is damaged: {error}") from error
    return Run(index, {name: read_checked(folder, name, sha) for name, sha in index.files.items()})
