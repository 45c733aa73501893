"""The path of a request for explanations: admit, read, decode, queue, answer."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.declarations import PATCH
from cfx_runtime.errors import DeviceError, DeviceLostError, Error, InputError, unknown_name
from cfx_runtime.inputs.batches import raise_first
from cfx_runtime.server import instances, protocol, responses, showing, uploads
from cfx_runtime.server.admission import (
    Admission,
    Reserve,
    read_body,
    unavailable,
    while_connected,
)
from cfx_runtime.server.batching import Batcher
from cfx_runtime.server.examples import read_examples
from cfx_runtime.server.metrics import Metrics
from cfx_runtime.server.patch_queue import PatchQueue
from cfx_runtime.server.privacy import with_reason_for_failures
from cfx_runtime.server.questions import Question, Row
from cfx_runtime.server.served_models import Model
from cfx_runtime.server.workers import SMALL_PIXELS, Workers

# Up to this many bytes or values, going to a thread costs more than the work.
_INLINE_SIZE = 16_384

Result = TypeVar("Result")
_Read = tuple[dict[int, Row], dict[int, Error]]

_log = logging.getLogger(__name__)


@dataclass
class _Call:
    """`notes` join its line of the request log.

    `pixels` is what decoding its images costs, once known. `over` stops that decoding.
    """

    model: Model
    request: Request
    body: bytes
    notes: dict[str, Any]
    reserve: Reserve
    arrival: float
    pixels: int = 0
    over: bool = False

    def is_over(self) -> bool:
        return self.over


class Service:
    def __init__(
        self, models: Sequence[Model], timeout: float, queue: int, examples: Path | None = None
    ) -> None:
        self.models = {model.name: model for model in models}
        self.examples = read_examples(self.models, examples)
        self.ready = False
        self.failure: str | None = None  # Why no request can succeed until a restart.
        self.timeout = timeout
        self._admission = Admission(queue)
        self.metrics = Metrics(lambda: self._admission.requests)
        self._batchers = {
            model.name: Batcher(model, self.metrics.batch_size.labels(model.name).observe)
            for model in models
        }
        self._patch_queues = {
            model.name: PatchQueue(model, self.metrics.batch_size.labels(model.name).observe)
            for model in models
            if PATCH in model.manifest.methods
        }
        self._decoders, self._predictors = Workers(), Workers()
        # Apart from the decoders, so that finished answers never wait behind new images.
        self._encoders = ThreadPoolExecutor(2, "cfx-encode")

    def model(self, request: Request) -> Model:
        name, version = request.path_params["model"], request.path_params.get("version")
        if name not in self.models:
            raise HTTPException(404, str(unknown_name("model", name[:255], self.models)))
        if version not in (None, responses.VERSION):
            raise HTTPException(404, f"{name!r} has only the version {responses.VERSION}")
        return self.models[name]

    async def infer(self, request: Request) -> Response:
        return await self._accept(request, self._infer)

    async def upload(self, request: Request) -> Response:
        return await self._accept(request, self._upload)

    async def explain_instances(self, request: Request) -> Response:
        return await self._accept(request, self._explain_instances)

    async def predict_instances(self, request: Request) -> Response:
        return await self._accept(request, self._predict_instances)

    async def _accept(
        self, request: Request, answer: Callable[[_Call], Awaitable[Response]]
    ) -> Response:
        arrival, name, code = time.monotonic(), "", 500
        try:
            model = self.model(request)
            name = model.name
            notes = request.scope.setdefault("state", {})
            notes["model"], notes["bundle_id"] = name, model.bundle_id
            if not self.ready:
                raise unavailable(self.failure or "the server is warming up; try again")
            with self._admission.admit() as reserve:
                try:
                    async with asyncio.timeout(self.timeout):
                        body = await read_body(request, reserve)
                except TimeoutError as error:
                    raise HTTPException(408, f"the body took over {self.timeout} s") from error
                call = _Call(model, request, body, notes, reserve, arrival)
                try:
                    response = await while_connected(request, answer(call))
                finally:
                    call.over = True
            code = response.status_code
            self.metrics.seconds(name).observe(time.monotonic() - arrival)
            return response
        except HTTPException as error:
            code = error.status_code
            raise
        except (InputError, DeviceError) as error:
            if isinstance(error, DeviceLostError) and self.ready:
                self.ready, self.failure = False, str(error)
                _log.error("no longer ready: %s", error)
            code = 400 if isinstance(error, InputError) else 503
            raise HTTPException(code, str(error)) from error
        finally:
            self.metrics.requests(name, code).inc()

    async def _infer(self, call: _Call) -> Response:
        model, json_length = call.model, call.request.headers.get(responses.JSON_LENGTH_HEADER)
        parsed = await self._parse(
            call, lambda: protocol.read_request(model, call.body, json_length)
        )
        _, results = await self._explain(call, parsed.question)
        answer = (model, parsed.question, parsed.id, parsed.outputs, results)
        return await self._encode(parsed.question, lambda: responses.write_response(*answer))

    async def _upload(self, call: _Call) -> Response:
        upload = uploads.read_upload(call.model, call.request, call.body)
        rows, (result,) = await self._explain(call, question := upload.question)
        more = {"seconds": time.monotonic() - call.arrival}
        if upload.originals or upload.figure is not None:
            more |= await self._decoders.run(
                call.pixels,
                call.arrival + self.timeout,
                lambda: showing.beside_the_answer(call.model, upload, rows[0], result),
            )
        return await self._encode(
            question, lambda: _json(responses.as_dict(result, question) | more)
        )

    async def _explain_instances(self, call: _Call) -> Response:
        question = await self._parse(
            call, lambda: instances.read_instances(call.model, call.body, with_pictures=True)
        )
        _, results = await self._explain(call, question)
        return await self._encode(
            question, lambda: _json(responses.explanations(question, results))
        )

    async def _predict_instances(self, call: _Call) -> Response:
        question = await self._parse(
            call, lambda: instances.read_instances(call.model, call.body, with_pictures=False)
        )
        rows, errors = await self._read(call, question)
        raise_first(errors)
        return await self._predictors.run(
            len(rows) * math.prod(call.model.picture_shape),
            self._deadline(call, question),
            lambda: _json(responses.predictions(call.model, question, [*rows.values()])),
        )

    async def _explain(
        self, call: _Call, question: Question
    ) -> tuple[dict[int, Row], list[Explanation]]:
        model, notes = call.model, call.notes
        notes["method"] = question.request.method_name
        rows, errors = await self._read(call, question)
        deadline = self._deadline(call, question)
        queues = self._patch_queues if question.request.method.patches else self._batchers
        found = await queues[model.name].explain(question, [*rows.values()], deadline)
        for row, result in zip(rows.values(), found, strict=True):
            result.options.update(row.options)
        if model.withholds_pixels:
            found = with_reason_for_failures(question.request, found)
        if found[0].error and all(result.error for result in found):  # The model gave NaN.
            raise InputError(found[0].error)
        results = dict(zip(rows, found, strict=True)) | {
            index: Explanation(Status.INVALID_INPUT, error=str(error), bundle_id=model.bundle_id)
            for index, error in errors.items()
        }
        ordered = [results[index] for index in range(len(results))]
        statuses = [result.status for result in ordered]
        notes["statuses"] = counts = {x: statuses.count(x) for x in dict.fromkeys(statuses)}
        for status, count in counts.items():
            self.metrics.explanations(model.name, status).inc(count)
        return rows, ordered

    def _deadline(self, call: _Call, question: Question) -> float:
        return call.arrival + min(question.request.time_limit, self.timeout)

    async def _parse(self, call: _Call, parse: Callable[[], Result]) -> Result:
        if len(call.body) <= _INLINE_SIZE:
            return parse()
        return await self._decoders.run(len(call.body), call.arrival + self.timeout, parse)

    async def _read(self, call: _Call, question: Question) -> _Read:
        call.notes["images"] = len(question.images)
        call.reserve(question.bytes_to_hold())
        if question.size <= _INLINE_SIZE and question.needs_no_decoding():
            return question.rows(call.is_over)

        def if_small() -> _Read | None:
            call.pixels = question.pixels_to_decode()
            return question.rows(call.is_over) if call.pixels <= SMALL_PIXELS else None

        deadline = self._deadline(call, question)
        return await self._decoders.run(0, deadline, if_small) or await self._decoders.run(
            call.pixels, deadline, lambda: question.rows(call.is_over)
        )

    async def _encode(self, question: Question, write: Callable[[], Response]) -> Response:
        if question.size <= _INLINE_SIZE:
            return write()
        return await asyncio.wrap_future(self._encoders.submit(write))


def _json(fields: dict[str, Any]) -> Response:
    return Response(responses.compact_json(fields), media_type="application/json")
