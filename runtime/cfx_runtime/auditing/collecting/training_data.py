"""Find the training images for an audit, and index them."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.training_cache import TrainingCache
from cfx_runtime.auditing.wording import counted
from cfx_runtime.datasets.labels import Labelling
from cfx_runtime.datasets.layouts import list_splits
from cfx_runtime.datasets.listings import Listing, absolute
from cfx_runtime.datasets.split_names import TRAIN, places
from cfx_runtime.errors import Error, InputError
from cfx_runtime.inputs.parquet import embedded_file, is_embedded
from cfx_runtime.progress import progress
from cfx_runtime.similarity.digests import DIGEST, digest, source_id
from cfx_runtime.similarity.fingerprints import FINGERPRINT, fingerprint
from cfx_runtime.similarity.grouping import group
from cfx_runtime.similarity.index import TrainingIndex

log = logging.getLogger(__name__)

_AT_A_TIME = 256


@dataclass(frozen=True)
class TrainingData:
    """`notes` say where the images differ from those that the bundle was built from."""

    index: TrainingIndex | None = None
    notes: Sequence[str] = field(default_factory=list)


def find_training_data(
    model: AuditedModel, train: Path | None, data: Path, own: Listing | None, labelling: Labelling
) -> TrainingData:
    """The first of: `train`, a stored index, the `own` split of `data`, or one beside it."""
    if train is not None:
        return _read(model, _listed(train, labelling), train, is_a_guess=False)
    stored = TrainingIndex.stored_in(model.index_file) if model.index_file else None
    if stored:
        return TrainingData(stored)
    try:
        if own:
            return _read(model, own, data, is_a_guess=True)
        parent = absolute(data).parent
        place = next((each for each in places(parent) if each.split == TRAIN), None)
        if place:
            # Only their parent ties a split's tables to its folder.
            listing = _listed(parent if place.tables else place.path, labelling)
            return _read(model, listing, parent, is_a_guess=True)
    except (Error, OSError) as error:  # Nobody asked for these, so they do not stop the audit.
        return TrainingData(notes=[f"the training images cannot be used: {error}"])
    return TrainingData()


def _listed(path: Path, labelling: Labelling) -> Listing:
    """The table and columns that label the audited images may or may not label these too."""
    if labelling.names_a_table:
        with suppress(InputError):
            return list_splits(path, labelling)[0]
    plain = replace(labelling, table=None, file_column=None, label_column=None)
    return list_splits(path, plain)[0]


def _read(model: AuditedModel, listing: Listing, root: Path, is_a_guess: bool) -> TrainingData:
    files, labels = _one_row_a_file(listing, model.manifest.multi_label)
    log.info(f"reading {counted(len(files), 'training image')}, from {listing.source}")
    rows, records, errors = list[int](), bytearray(), list[Error]()
    for row, found in enumerate(progress(_records(model, files), "training images", len(files))):
        if isinstance(found, bytes):
            rows.append(row)
            records.extend(found)
        else:
            errors.append(found)
    if not rows:
        raise InputError(f"no image of {listing.source} can be read: {errors[0]}")
    width = len(records) // len(rows) - DIGEST.itemsize - FINGERPRINT.itemsize
    layout = [("digest", DIGEST), ("fingerprint", FINGERPRINT), ("code", np.int8, (width,))]
    table = np.frombuffer(records, np.dtype(layout))
    digests = table["digest"].tolist()
    if is_a_guess and model.training_digests and model.training_digests.isdisjoint(digests):
        why = f"{listing.source} is not used, since the bundle was built from none of its images"
        return TrainingData(notes=[why])
    folder, names = _located([files[row] for row in rows], root)
    index = TrainingIndex(
        folder,
        names,
        labels and [labels[row] for row in rows],
        table["fingerprint"],
        group(table["fingerprint"]),
        table["code"] if width else None,
        {source_id(each): name for each, name in zip(digests, names, strict=True)},
    )
    notes = _differences(model.training_digests, {*digests}, listing.source)
    if errors:
        notes.append(f"{counted(len(errors), 'training file')} could not be read: {errors[0]}")
    return TrainingData(index, notes)


def _one_row_a_file(listing: Listing, multi_label: bool) -> tuple[list[Path], list[str] | None]:
    """A multi-label table may give a file a row for each of its labels."""
    if not (multi_label and listing.labels):
        return listing.files, listing.labels
    cells: dict[Path, list[str]] = {}
    for file, label in zip(listing.files, listing.labels, strict=True):
        cells.setdefault(file, []).append(label)
    return [*cells], ["|".join(each) for each in cells.values()]


def _records(model: AuditedModel, files: Sequence[Path]) -> Iterator[bytes | Error]:
    """For each file, its digest, fingerprint and any code in a row, or why it cannot be read."""
    cache = TrainingCache(f"{model.bundle_id}-{FINGERPRINT.itemsize}")  # Records of one layout.
    for start in range(0, len(files), _AT_A_TIME):
        chunk = files[start : start + _AT_A_TIME]
        keys = [*map(_content_key, chunk)]
        known, new = cache.get([key for key in keys if key]), dict[bytes, bytes]()
        for file, key in zip(chunk, keys, strict=True):
            if key in known:
                yield known[key]
                continue
            try:
                pixels = model.manifest.preprocessing.apply(file)
            except Error as error:
                yield error
                continue
            code = model.descriptors.code(pixels)
            record = digest(pixels) + fingerprint(pixels).tobytes()
            record += b"" if code is None else code.tobytes()
            if key:
                new[key] = record
            yield record
        cache.put(new)


def _content_key(file: Path) -> bytes | None:
    """`None` for a file that cannot be opened. Reading it as an image then says why."""
    with suppress(Error, OSError, ValueError):
        if is_embedded(file):
            return hashlib.sha256(embedded_file(file)).digest()
        if file.is_file():
            with file.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").digest()
    return None


def _located(files: Sequence[Path], root: Path) -> tuple[str, list[str]]:
    """The data's folder, or else the one that holds all its files, and each one's path in it."""
    paths, root = [*map(absolute, files)], absolute(root)
    given = root if root.is_dir() else root.parent
    folder = os.path.commonpath([given, *(path.parent for path in paths)])
    return folder, [path.relative_to(folder).as_posix() for path in paths]


def _differences(built_from: frozenset[bytes], found: set[bytes], source: Path) -> list[str]:
    notes = []
    if missing := len(built_from - found):
        notes.append(
            f"{source} lacks {missing:,} of the {len(built_from):,} images that the bundle was "
            "built from, so only exact copies of those were sought"
        )
    if built_from and found - built_from:
        notes.append(
            f"{source} has {counted(len(found - built_from), 'image')} that the bundle was not "
            "built from, which count as training images too"
        )
    return notes
