"""The stage for `Dataset.map_batches`."""

import io
import os
from collections.abc import Sequence
from typing import Any, Unpack

import pyarrow as pa
import ray
from PIL import Image
from ray.data.block import BlockAccessor

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.errors import InputError, unknown_name
from cfx_runtime.explainer import load
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.targets import Target
from cfx_runtime.search.options import Options

# Stated, because types inferred from a batch of bad images would differ from other batches'.
SCHEMA = pa.schema(
    {
        "status": pa.string(),
        "source": pa.string(),
        "target": pa.string(),
        "source_index": pa.int64(),
        "target_index": pa.int64(),
        "probability": pa.float64(),
        "steps": pa.int64(),
        "image": pa.binary(),
        "concepts": pa.list_(pa.struct({"name": pa.string(), "weight": pa.float64()})),
        "distance": pa.float64(),
        "warnings": pa.list_(pa.string()),
        "error": pa.string(),
        "bundle_id": pa.string(),
    }
)


class Explain:
    """Gives one row for each row, with the fields of `Explanation`. Each actor loads once.

    `column` holds encoded files, uint8 arrays or paths. It and `target_column` are dropped, and
    other columns are kept. `"auto"` is the GPU if Ray gave the actor one, and else the CPU.
    With `num_gpus`, Ray requires a `batch_size`.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        *,
        column: str = "image",
        target: Target = None,
        target_column: str | None = None,
        device: str = "auto",
        threads: int = 1,
        **options: Unpack[Options],
    ) -> None:
        if target is not None and target_column is not None:
            raise InputError("pass target or target_column, not both")
        if device == "auto":
            device = "cuda" if ray.is_initialized() and ray.get_gpu_ids() else "cpu"
        self._explainer = load(bundle, device, threads)
        self._column, self._target, self._target_column = column, target, target_column
        self._options = options
        self._explainer.explain_batch([], target, **options)  # Refuses a bad target or option.
        if options.get("time_limit") is not None:
            self._explainer.warm_up(**options)

    def __call__(self, batch: Any) -> pa.Table:
        table = BlockAccessor.for_block(BlockAccessor.batch_to_block(batch)).to_arrow()
        used = {self._column, self._target_column or self._column}
        for name in used - {*table.column_names}:
            raise unknown_name("column", name, table.column_names)
        kept = table.drop_columns(list(used))
        for name in {*kept.column_names} & {*SCHEMA.names}:
            raise InputError(f"the explanations would overwrite the column {name!r}; rename it")
        images = list(BlockAccessor.for_block(table).to_numpy(self._column))
        targets = [self._target] * len(images)
        if self._target_column:
            targets = table[self._target_column].to_pylist()
        return with_results(kept, self._explain(images, targets))

    def _explain(self, images: Sequence[Any], targets: Sequence[Target]) -> list[Explanation]:
        # A time limit counts from the start of a call, so each image then needs a call of its own.
        size = max(1, len(images)) if self._options.get("time_limit") is None else 1
        results = []
        for start in range(0, len(images), size):
            piece = slice(start, start + size)
            results += self._explainer.explain_batch(
                images[piece], targets[piece], on_error="return", **self._options
            )
        return results


def with_results(table: pa.Table, results: Sequence[Explanation]) -> pa.Table:
    rows = [
        vars(result)
        | {
            "image": None if result.image is None else _png(result.image),
            "error": result.error and storable(result.error),
        }
        for result in results
    ]
    added = pa.Table.from_pylist(rows, SCHEMA)
    return pa.table([*table.columns, *added.columns], [*table.column_names, *SCHEMA.names])


def storable(text: str) -> str:
    """Arrow's strings are UTF-8, which a file's name need not be."""
    return text.encode(errors="backslashreplace").decode()


def _png(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()
