"""Take a batch through a driver in pieces, so that memory does not grow with its length."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.protocol import Driver
from cfx_runtime.errors import Error
from cfx_runtime.inputs.batches import Rows, raise_first, read_each
from cfx_runtime.inputs.doubts import Doubts
from cfx_runtime.search.options import Request
from cfx_runtime.search.running import run_search


def explain_rows(
    bundle: Bundle,
    driver: Driver,
    request: Request,
    rows: Rows,
    targets: dict[int, int],
    deadline: float,
    errors: dict[int, Error],
    keep_going: bool,
) -> list[Explanation]:
    """`errors` holds those of the targets, by position, and gains those of the rows."""
    results: list[Any] = [None] * len(rows.items)
    for start in range(0, len(results), driver.max_rows):
        piece = range(start, min(start + driver.max_rows, len(results)))
        usable, stacked = rows.read(piece, errors)
        own = {}
        if request.each:
            asked = ((index, usable.get(index)) for index in piece)
            own = read_each(asked, lambda pair: request.own_row(*pair), errors, start)
            stacked = stacked[[index in own for index in usable]]
            usable = {index: usable[index] for index in own}
        if not keep_going:
            raise_first(errors)
        if usable:
            inputs = {rows.tensor: stacked}
            for name in request.row if own else ():
                inputs[name] = np.concatenate([own[index][0][name] for index in usable])
            wanted = [targets[index] for index in usable]
            views = [*usable.values()]
            found = run_search(bundle, driver, request, inputs, wanted, deadline, views=views)
            for index, result in zip(usable, found, strict=True):
                results[index] = result
                if own:
                    result.options.update(own[index][1])
    for index, error in errors.items():
        results[index] = Explanation(Status.INVALID_INPUT, error=str(error), bundle_id=bundle.id)
    return results


def forward_rows(
    driver: Driver, graphs: Sequence[str], rows: Rows, output: str, results: NDArray[Any]
) -> NDArray[Any]:
    """Fill `results` with the output of the last graph."""
    errors: dict[int, Error] = {}
    doubts = Doubts()
    for start in range(0, len(results), driver.max_rows):
        piece = range(start, min(start + driver.max_rows, len(results)))
        views, stacked = rows.read(piece, errors)
        raise_first(errors)
        for index, view in views.items():
            if view and view.warnings:
                doubts.add(f"item {index}", view.warnings)
        results[start : piece.stop] = driver.forward(graphs, {rows.tensor: stacked}, output)
    doubts.warn(depth=3)
    return results
