"""The path of a request for explanations: admit, read, decode, queue, answer."""

import asyncio
import json
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from cfx_runtime.answers.cropping import with_cropping_noted
from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.drivers.devices import usable_cores
from cfx_runtime.errors import DeviceError, DeviceLostError, InputError, unknown_name
from cfx_runtime.server import protocol, responses, uploads
from cfx_runtime.server.admission import Admission, Reserve, read_body, too_late, unavailable
from cfx_runtime.server.batching import Batcher
from cfx_runtime.server.metrics import Metrics
from cfx_runtime.server.models import Model, Question, Row, needs_no_decoding

# Up to this many bytes or values, going to a thread costs more than the work.
_INLINE_SIZE = 16_384
# Lets an idle thread pick up a request that has no time left.
_SECONDS_TO_START = 0.1

Result = TypeVar("Result")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Call:
    model: Model
    request: Request
    body: bytes
    reserve: Reserve
    arrival: float


class Service:
    def __init__(self, models: Sequence[Model], timeout: float, queue: int) -> None:
        self.models = {model.name: model for model in models}
        self.ready = False
        self.failure: str | None = None  # Why no request can succeed until a restart.
        self.timeout = timeout
        self._admission = Admission(queue)
        self.metrics = Metrics(lambda: self._admission.requests)
        self._batchers = {
            model.name: Batcher(model, self.metrics.batch_size.labels(model.name).observe)
            for model in models
        }
        # Few threads, because each may hold an image of the largest size.
        self._decoders = ThreadPoolExecutor(min(8, max(2, usable_cores())), "cfx-decode")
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

    async def _accept(
        self, request: Request, answer: Callable[[_Call], Awaitable[Response]]
    ) -> Response:
        arrival, name, code = time.monotonic(), "", 500
        try:
            name = (model := self.model(request)).name
            if not self.ready:
                raise unavailable(self.failure or "the server is warming up; try again")
            with self._admission.admit() as reserve:
                try:
                    async with asyncio.timeout(self.timeout):
                        body = await read_body(request, reserve)
                except TimeoutError as error:
                    raise HTTPException(408, f"the body took over {self.timeout} s") from error
                response = await answer(_Call(model, request, body, reserve, arrival))
            code = response.status_code
            self.metrics.seconds.labels(name).observe(time.monotonic() - arrival)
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
            self.metrics.requests.labels(name, code).inc()

    async def _infer(self, call: _Call) -> Response:
        model, json_length = call.model, call.request.headers.get(responses.JSON_LENGTH_HEADER)
        if len(call.body) <= _INLINE_SIZE:
            parsed = protocol.read_request(model, call.body, json_length)
        else:
            parsed = await self._decode(
                call.arrival + self.timeout, protocol.read_request, model, call.body, json_length
            )
        _, results = await self._explain(call, parsed.question)
        answer = (model, parsed.question.request.method, parsed.id, parsed.outputs, results)
        if len(results) * math.prod(model.picture_shape) <= _INLINE_SIZE:
            return responses.write_response(*answer)
        return await asyncio.wrap_future(self._encoders.submit(responses.write_response, *answer))

    async def _upload(self, call: _Call) -> Response:
        question, with_originals = uploads.read_upload(call.model, call.request, call.body)
        rows, (result,) = await self._explain(call, question)
        seconds = time.monotonic() - call.arrival

        def write() -> Response:
            fields = result.to_dict() | {"seconds": seconds}
            if with_originals:
                fields |= uploads.originals(call.model, question, rows[0], result)
            return Response(json.dumps(fields), media_type="application/json")

        return await asyncio.wrap_future(self._encoders.submit(write))

    async def _explain(
        self, call: _Call, question: Question
    ) -> tuple[dict[int, Row], list[Explanation]]:
        model, count = call.model, len(question.images)
        deadline = call.arrival + min(question.request.time_limit, self.timeout)
        size = count * math.prod(model.picture_shape)
        call.reserve(2 * size)  # The decoded images, and the answers.
        is_light = size <= _INLINE_SIZE and model.masks.isdisjoint(question.request.each)
        if is_light and needs_no_decoding(question.images, question.preprocessing):
            rows, errors = model.rows(question)
        else:
            rows, errors = await self._decode(deadline, model.rows, question)
        results = await self._batchers[model.name].explain(question, rows, deadline)
        for index, error in errors.items():
            results[index] = Explanation(
                Status.INVALID_INPUT, error=str(error), bundle_id=model.bundle_id
            )
        for result in results.values():
            self.metrics.explanations.labels(model.name, result.status).inc()
        ordered = [results[index] for index in range(count)]
        return rows, with_cropping_noted(ordered, question.cropped_again())

    async def _decode(
        self, deadline: float, read: Callable[..., Result], *arguments: Any
    ) -> Result:
        work = self._decoders.submit(read, *arguments)
        done = asyncio.wrap_future(work)
        await asyncio.wait([done], timeout=max(deadline - time.monotonic(), _SECONDS_TO_START))
        if work.cancel():  # Work that has begun cannot be stopped. The pixel limits bound it.
            raise too_late()
        return await done
