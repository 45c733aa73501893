"""An id for each request, and a line of JSON about it. No line holds a body, query or header."""

import json
import logging
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from queue import SimpleQueue
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

Record = Callable[[dict[str, Any]], None]

_ID_HEADER = b"x-request-id"
_USABLE_ID = re.compile(rb"[ -~]{1,200}")
_LONGEST_PATH = 300
_MOST_UNWRITTEN = 20_000
_SECONDS_BETWEEN_WRITES, _SECONDS_TO_FINISH = 0.02, 2

log = logging.getLogger(__name__)


def recorded(app: ASGIApp, record: Record) -> ASGIApp:
    """What an endpoint puts in `request.state` joins the line."""
    ids = random.Random()  # An id is no secret, and asking the system for each gives up the GIL.

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        given = dict(scope["headers"]).get(_ID_HEADER, b"")
        name = given if _USABLE_ID.fullmatch(given) else ids.randbytes(16).hex().encode()
        arrival = time.monotonic()
        line = {
            "time": time.time(),
            "request_id": name.decode(),
            "verb": scope["method"],
            "path": scope["path"][:_LONGEST_PATH],
            "code": 500,
        }

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                line["code"] = message["status"]
                message["headers"] = [*message["headers"], (_ID_HEADER, name)]
            await send(message)

        notes = scope["state"] = {}
        try:
            await app(scope, receive, send_with_id)
        finally:
            record(line | {"seconds": round(time.monotonic() - arrival, 6)} | notes)

    return serve


@contextmanager
def writing_to(descriptor: int, on_loss: Callable[[int], None]) -> Iterator[Record]:
    """A thread does the writing, since a full pipe or disk must not hold up the answers."""
    lines: SimpleQueue[dict[str, Any] | None] = SimpleQueue()

    def write() -> None:
        taken, has_failed = list[dict[str, Any] | None](), False
        while None not in taken:
            taken = [lines.get()]
            time.sleep(_SECONDS_BETWEEN_WRITES)
            taken += [lines.get() for _ in range(lines.qsize())]
            text = "".join(_as_text(line) for line in taken if line).encode()
            try:
                while text:
                    text = text[os.write(descriptor, text) :]
            except OSError as error:
                on_loss(text.count(b"\n"))
                if not has_failed:
                    log.error(f"cannot write the request log: {error}")
                has_failed = True

    writer = threading.Thread(target=write, name="cfx-log", daemon=True)
    writer.start()
    try:
        yield lambda line: lines.put(line) if lines.qsize() < _MOST_UNWRITTEN else on_loss(1)
    finally:
        lines.put(None)
        writer.join(_SECONDS_TO_FINISH)


def _as_text(line: dict[str, Any]) -> str:
    arrival = datetime.fromtimestamp(line["time"], UTC).isoformat(timespec="milliseconds")
    return json.dumps(line | {"time": arrival}) + "\n"
