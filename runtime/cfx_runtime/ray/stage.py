"""The stage for `Dataset.map_batches`."""

import functools
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import ray
from ray.data.block import BlockAccessor

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.pngs import as_png
from cfx_runtime.answers.strict_json import strict
from cfx_runtime.bundle.manifest import Method
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.errors import InputError, check_known
from cfx_runtime.explainer import open_explainer
from cfx_runtime.inputs.targets import Target
from cfx_runtime.search.options import resolve_options

_STRENGTHS = pa.list_(pa.struct({"name": pa.string(), "strength": pa.float64()}))
_CHANGE = {
    "kind": pa.string(),
    "box": pa.list_(pa.int64()),
    "source": pa.string(),
    "probability": pa.float64(),
}
# Stated, because types inferred from a batch of bad images would differ from other batches'.
_FIELDS = pa.schema(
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
        "mask": pa.list_(pa.list_(pa.float32())),
        "box": pa.list_(pa.int64()),
        "method": pa.string(),
        "options": pa.string(),
        "source_probability": pa.float64(),
        "seen": _STRENGTHS,
        "faint": _STRENGTHS,
        "ungrounded": pa.list_(pa.string()),
        "maps": pa.map_(pa.string(), pa.list_(pa.list_(pa.float32()))),
        "warning_codes": pa.list_(pa.string()),
        "changes": pa.list_(pa.struct(_CHANGE)),
    }
)
_TYPES = {"array": pa.float64(), "count": pa.int64(), "flag": pa.bool_(), "number": pa.float64()}


def result_schema(method: Method) -> pa.Schema:
    extras = {
        name: functools.reduce(lambda item, _: pa.list_(item), output.shape, _TYPES[output.type])
        for name, output in method.own_outputs.items()
    }
    # Parquet cannot store a struct without fields.
    return _FIELDS.append(pa.field("extras", pa.struct(extras) if extras else pa.null()))


class Explain:
    """Gives one row for each row, with the fields of `Explanation`. Each actor loads once.

    With `num_gpus`, Ray requires a `batch_size`. The columns that are read are dropped, and the
    others are kept. `options` is JSON text. A field that has the name of a kept column gets the
    prefix `cfx_`. A bad image, target or option in a row gives an `invalid_input` row.

    Args:
        bundle: The folder that `cfx-export` wrote, on every node.
        column: The column of encoded files, arrays of pixels or paths.
        target: A class name or index for every row. By default, each image's runner-up.
        target_column: A column with each row's own target.
        option_columns: From an option or input of the method to a column with each row's own.
        preprocessed: The images are resized and cropped already, or are the model's own floats.
            Arrays of the model's size need `True` or `False`, if the model crops.
        device: As for `load`, but `"auto"` is the GPU if Ray gave the actor one, and else the CPU.
        threads: The CPU threads of each actor.
        **options: As for `Explainer.explain`.

    Raises:
        ValueError: An argument is bad or, when a batch arrives, a column is missing or in the way.
        TypeError, FileNotFoundError, RuntimeError: As `load` and `Explainer.explain` do.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        *,
        column: str = "image",
        target: Target = None,
        target_column: str | None = None,
        option_columns: Mapping[str, str] | None = None,
        preprocessed: bool | None = None,
        device: str = "auto",
        threads: int = 1,
        **options: Any,
    ) -> None:
        if target is not None and target_column is not None:
            raise InputError("pass target or target_column, not both")
        if device == "auto":
            device = "cuda" if ray.is_initialized() and ray.get_gpu_ids() else "cpu"
        opened = read_bundle(bundle).for_preprocessed() if preprocessed else read_bundle(bundle)
        self._explainer = open_explainer(opened, device, threads)
        self._option_columns = dict(option_columns or {})
        twice = self._option_columns.keys() & options.keys()
        if twice:
            raise InputError(f"pass {min(twice)} or a column for it, not both")
        self._schema = result_schema(resolve_options(opened.manifest, options).method)
        self._column, self._target, self._target_column = column, target, target_column
        self._options = options | {"preprocessed": False} if preprocessed is False else options
        # Refuses a bad target, or a column for an option that the method lacks.
        gaps: dict[str, Any] = {name: [None] for name in self._option_columns}
        self._explainer.explain_batch([b""], target, on_error="return", **options, **gaps)
        if options.get("time_limit") is not None:
            self._explainer.warm_up(**options)

    def __call__(self, batch: Any) -> pa.Table:
        table = BlockAccessor.for_block(BlockAccessor.batch_to_block(batch)).to_arrow()
        used = {self._column, self._target_column or self._column, *self._option_columns.values()}
        check_known("column", sorted(used), table.column_names)
        kept = table.drop_columns(list(used))
        clashes = {*kept.column_names} & {*self._added_names(kept)}
        if clashes:
            name = min(clashes)
            raise InputError(f"the explanations would overwrite the column {name!r}; rename it")
        images = list(BlockAccessor.for_block(table).to_numpy(self._column))
        targets = [self._target] * len(images)
        if self._target_column:
            targets = table[self._target_column].to_pylist()
        each = {name: _values(table, column) for name, column in self._option_columns.items()}
        return self._with_results(kept, self._explain(images, targets, each))

    def _explain(
        self, images: Sequence[Any], targets: Sequence[Target], each: Mapping[str, list[Any]]
    ) -> list[Explanation]:
        # A time limit counts from the start of a call, so each image then needs a call of its own.
        size = max(1, len(images)) if self._options.get("time_limit") is None else 1
        results = []
        for start in range(0, len(images), size):
            chunk = slice(start, start + size)
            own: dict[str, Any] = {name: values[chunk] for name, values in each.items()}
            options = self._options | own
            results += self._explainer.explain_batch(
                images[chunk], targets[chunk], on_error="return", **options
            )
        return results

    def _with_results(self, table: pa.Table, results: Sequence[Explanation]) -> pa.Table:
        rows = [
            vars(result)
            | {
                "image": None if result.image is None else as_png(result.image),
                "mask": None if result.mask is None else [*result.mask],
                "maps": [(name, [*each]) for name, each in result.maps.items()],
                "error": result.error and storable(result.error),
                "extras": strict(result.extras) or None,
                "changes": strict(result.changes),
                "options": json.dumps(result.options),
            }
            for result in results
        ]
        added = pa.Table.from_pylist(rows, self._schema)
        names = [*table.column_names, *self._added_names(table)]
        return pa.table([*table.columns, *added.columns], names)

    def _added_names(self, kept: pa.Table) -> list[str]:
        taken = kept.column_names
        return [f"cfx_{name}" if name in taken else name for name in self._schema.names]


def _values(table: pa.Table, column: str) -> list[Any]:
    """Arrow would flatten the rows of a column of tensors."""
    if isinstance(table[column].type, pa.BaseExtensionType):
        return list(BlockAccessor.for_block(table).to_numpy(column))
    return list(table[column].to_pylist())


def storable(text: str) -> str:
    """Arrow's strings are UTF-8, which a file's name need not be."""
    return text.encode(errors="backslashreplace").decode()
