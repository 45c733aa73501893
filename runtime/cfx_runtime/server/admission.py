"""What the server accepts: the size of one request, and how much it holds at once."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

MAX_BODY_BYTES = 64 << 20
# Python's JSON codec holds the GIL throughout, so more would stall every other request.
MAX_JSON_BYTES = 16 << 20
MAX_JSON_VALUES = 4_000_000
MAX_IMAGES = 1024
MAX_REQUEST_PIXELS = 400_000_000
MAX_NAME_LENGTH = 1000
MAX_HELD_BYTES = 512 << 20
MAX_MAP_BYTES = 256 << 20

Reserve = Callable[[int], None]


def check_limit(what: str, amount: int, limit: int, advice: str = "send fewer images") -> None:
    if amount > limit:
        raise HTTPException(413, f"the limit is {limit:,} {what}, not {amount:,}; {advice}")


def unavailable(reason: str) -> HTTPException:
    return HTTPException(503, reason, {"Retry-After": "1"})


def too_late() -> HTTPException:
    return HTTPException(504, "the time limit passed while the request was in the queue")


def hung_up() -> HTTPException:
    """Nobody receives it. The code is the one that nginx logs for this."""
    return HTTPException(499, "the connection closed before the answer")


class Admission:
    """Counts requests from arrival to answer, and their bytes. Used on the event loop only."""

    def __init__(self, most_requests: int) -> None:
        self.requests = 0
        self._most_requests = most_requests
        self._bytes = 0

    @contextmanager
    def admit(self) -> Iterator[Reserve]:
        """Take a place in the queue. Yields a function that claims memory until the end."""
        if self.requests >= self._most_requests:
            raise unavailable(f"the queue is full, with {self.requests} requests; try again")
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            if self._bytes + size > MAX_HELD_BYTES:
                raise unavailable(f"the queue is full, with {self._bytes:,} bytes; try again")
            held += size
            self._bytes += size

        self.requests += 1
        try:
            yield reserve
        finally:
            self.requests -= 1
            self._bytes -= held


async def read_body(request: Request, reserve: Reserve) -> bytes:
    """The body, inflated. One that is too long is refused before the rest of it is read."""
    _check_body(int(request.headers.get("content-length", 0)))
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise HTTPException(415, f"unknown Content-Encoding {encoding!r}; use gzip or deflate")
    inflater = None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)
    chunks, received, size = [], 0, 0
    try:
        async for chunk in request.stream():
            received += len(chunk)
            if inflater:
                chunk = inflater.decompress(chunk, MAX_BODY_BYTES + 1 - size)
            size += len(chunk)
            _check_body(max(received, size))
            reserve(len(chunk))
            chunks.append(chunk)
            if inflater and inflater.unused_data:
                raise zlib.error("more bytes follow its end")
        if inflater and not inflater.eof:
            raise zlib.error("it is cut short")
    except zlib.error as error:
        raise HTTPException(400, f"the body is not valid {encoding}: {error}") from error
    except ClientDisconnect as error:
        raise hung_up() from error
    return b"".join(chunks)


async def while_connected(request: Request, answer: Awaitable[Response]) -> Response:
    """Cancel the answer if the client hangs up. The body must have been read."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        limit.reschedule(0)

    try:
        async with asyncio.timeout(None) as limit:
            watcher = asyncio.create_task(watch())
            try:
                return await answer
            finally:
                watcher.cancel()
    except TimeoutError as error:
        raise hung_up() from error


def _check_body(size: int) -> None:
    check_limit("bytes in a request", size, MAX_BODY_BYTES, "send fewer or smaller images")
