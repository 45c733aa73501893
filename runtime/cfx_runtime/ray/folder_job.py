"""Explain every image in a folder, into one Parquet file."""

import json
import logging
import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import ray
import ray.data
from ray.exceptions import RayError
from tqdm import tqdm

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.datasets.label_targets import labelled_splits, with_targets
from cfx_runtime.datasets.labels import Labelling
from cfx_runtime.datasets.listings import Listing, absolute
from cfx_runtime.datasets.walking import walk
from cfx_runtime.errors import (
    BundleError,
    DeviceError,
    Error,
    InputError,
    MissingFileError,
    OccupiedFolderError,
)
from cfx_runtime.explainer import engine_of
from cfx_runtime.folders import check_empty, resolved, scratch_in
from cfx_runtime.image_descriptors import DescriptorReader, packed
from cfx_runtime.inputs.parquet import is_embedded
from cfx_runtime.inputs.targets import Target
from cfx_runtime.ray.clusters import Pool, connected, plan_pool
from cfx_runtime.ray.output_file import CELLS, DESCRIPTORS, SPLIT, Job
from cfx_runtime.ray.stage import Explain, result_schema, storable
from cfx_runtime.search.options import Options, resolve_options

OUTPUT_FILE = "explanations.parquet"

# The target for each label, or for `None` where the files have no labels.
Targets = dict[str | None, Any]

_FILES_PER_TASK = 512
_TASKS_PER_ACTOR = 4
_ROW_GROUP_BYTES = 32 << 20


def explain_folder(
    path: Path,
    folder: Path,
    out: Path,
    target: Target,
    labelling: Labelling | None,
    options: Options,
    device: str,
    address: str | None,
    actors: int | None,
) -> tuple[Pool, Counter[str]]:
    """Returns the actors used, and the number of rows with each status."""
    bundle = read_bundle(path)
    searching = {name: value for name, value in options.items() if name != "preprocessed"}
    schema = result_schema(resolve_options(bundle.manifest, searching).method)
    bundle.manifest.class_index.resolve(target)
    check_empty(out)
    listing, listed, targets = (
        _labelled(folder, labelling) if labelling else _unlabelled(folder, target)
    )
    folder, method = listing.source, options.get("method") or bundle.manifest.default_method
    job = Job.of(listing, bundle.id, method, bool(options.get("preprocessed")))
    if labelling:
        schema = schema.append(pa.field(DESCRIPTORS, pa.binary()))
    schema = job.noted_in(
        pa.schema([*((name, pa.string()) for name in listed.column_names), *schema])
    )
    with connected(address):
        pool = plan_pool(device, actors, local=address is None)
        size = min(_FILES_PER_TASK, math.ceil(len(listed) / pool.actors / _TASKS_PER_ACTOR))
        tasks = [
            listed.take([*range(len(listed))[i : i + size]]) for i in range(0, len(listed), size)
        ]
        pool = Pool(pool.device, min(pool.actors, len(tasks)))
        _quieten_ray_data()
        arguments = (path.resolve(), bundle.id, folder, targets, pool.device, options)
        rows = ray.data.from_blocks(tasks).map_batches(
            _ExplainFiles,
            fn_constructor_args=arguments,
            batch_size=size,  # Ray refuses GPUs without one.
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=pool.actors),
            num_cpus=1,
            num_gpus=int(pool.device == "cuda"),
        )
        try:
            tables = rows.iter_batches(batch_size=None, batch_format="pyarrow")
            return pool, _write(iter(tables), schema, len(listed), out / OUTPUT_FILE)
        except RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise DeviceError(f"the Ray job failed, and wrote nothing: {cause}") from error


def _unlabelled(folder: Path, target: Target) -> tuple[Listing, pa.Table, Targets]:
    if not folder.is_dir():
        raise MissingFileError(f"there is no folder {folder}")
    files = walk(folder, follow_links=False).pictures
    if not files:
        raise InputError(f"there are no images in {folder}")
    names = [os.fsencode(file.relative_to(folder)) for file in files]
    return Listing(folder.resolve(), files, None), pa.table({"file": names}), {None: target}


def _labelled(data: Path, labelling: Labelling) -> tuple[Listing, pa.Table, Targets]:
    """A table's files may lie outside its folder. The job's is then the one that holds them all."""
    data = data.resolve() if data.is_dir() else resolved(data.parent) / data.name
    splits = labelled_splits([data], labelling)
    listing, targets = with_targets(splits, labelling)
    paths = [*map(absolute, listing.files)]
    folder = Path(os.path.commonpath([data if data.is_dir() else data.parent, *paths]))
    names = [os.fsencode(path.relative_to(folder)) for path in paths]
    listed = pa.table({"file": names, "label": [*map(storable, listing.labels or ())]})
    if len(splits) > 1:
        listed = listed.append_column(SPLIT, [[x.split for x in splits for _ in x.files]])
    if listing.rows:  # For an audit's --group-by.
        cells = [listing.rows[x][0].cells if x in listing.rows else {} for x in listing.files]
        listed = listed.append_column(CELLS, [[json.dumps(dict(x)) for x in cells]])
    by_label: Targets = {storable(label): target for label, target in targets.items()}
    audited = replace(splits[-1], source=folder, why_not_audited=splits[0].why_not_audited)
    return audited, listed, by_label


class _ExplainFiles(Explain):
    def __init__(
        self,
        path: Path,
        bundle_id: str,
        folder: Path,
        targets: Targets,
        device: str,
        options: Options,
    ) -> None:
        if not folder.is_dir():
            raise MissingFileError(f"{folder} is not on every node; put it on a shared file system")
        super().__init__(path, device=device, **options)
        self._folder, self._bundle_id, self._targets = folder, bundle_id, targets
        engine = engine_of(self._explainer)
        self._preprocessing = engine.bundle.manifest.preprocessing
        self._descriptors = DescriptorReader(engine.bundle, engine.driver)

    def __call__(self, batch: pa.Table) -> pa.Table:
        names = [os.fsdecode(name) for name in batch["file"].to_pylist()]
        labels = batch["label"].to_pylist() if batch.num_columns > 1 else [None] * len(names)
        refusals = [*map(self._refusal, names)]
        rows = [row for row, refusal in enumerate(refusals) if not refusal]
        files = [self._folder / names[row] for row in rows]
        found = iter(self._explain(files, [self._targets[labels[row]] for row in rows], {}))
        results = [
            Explanation(Status.INVALID_INPUT, error=refusal, bundle_id=self._bundle_id)
            if refusal
            else next(found)
            for refusal in refusals
        ]
        if any(result.bundle_id != self._bundle_id for result in results):
            raise BundleError(
                "an actor loaded another bundle than the job began with; run it again"
            )
        table = self._with_results(batch.set_column(0, "file", [[*map(storable, names)]]), results)
        if None in self._targets:
            return table
        descriptors = pa.array(map(self._descriptors_of, names, results), pa.binary())
        return table.append_column(DESCRIPTORS, descriptors)

    def _descriptors_of(self, name: str, result: Explanation) -> bytes | None:
        if result.error:
            return None
        try:
            return packed(
                self._descriptors.of(self._preprocessing.apply(self._folder / name), result)
            )
        except Error:  # The file has gone since it was explained.
            return None

    def _refusal(self, name: str) -> str | None:
        path = self._folder / name
        if not Path(os.path.realpath(path)).is_relative_to(self._folder):
            return f"{name} is a link that leads outside the folder"
        # Opening a named pipe would block the actor. Unlike Path.is_file, this never raises.
        is_file = os.path.isfile(path) or is_embedded(path)  # noqa: PTH113
        return None if is_file else f"{name} is not a readable file"


def _quieten_ray_data() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def _write(
    tables: Iterator[pa.Table], schema: pa.Schema, expected: int, path: Path
) -> Counter[str]:
    """Only this process writes, so an actor that dies leaves neither a gap nor a duplicate."""
    statuses: Counter[str] = Counter()
    with scratch_in(path.parent) as scratch:
        with (
            (scratch / path.name).open("xb") as file,
            pq.ParquetWriter(file, schema) as writer,
            tqdm(total=expected, unit="image", leave=False, disable=None) as progress,
        ):
            pending = []
            for table in tables:
                pending.append(table)
                statuses.update(table["status"].to_pylist())
                progress.update(len(table))
                if sum(table.nbytes for table in pending) >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.concat_tables(pending))
                    pending.clear()
            if pending:
                writer.write_table(pa.concat_tables(pending))
        if statuses.total() != expected:
            raise DeviceError(f"Ray returned {statuses.total():,} rows for {expected:,} files")
        if path.exists():
            raise OccupiedFolderError(f"{path} appeared while the job ran; choose another folder")
        (scratch / path.name).rename(path)
    return statuses
