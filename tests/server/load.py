"""Many clients on kept-alive connections, each checking that every answer is its own.

They write HTTP by hand, since a client library would take more CPU than the server does.
"""

import asyncio
import itertools
import json
import re
import time
from collections import Counter

import numpy as np

from tests.explainers import other_classes
from tests.server.servers import INFER, encoded

_ONE_MALFORMED_IN = 20


class Load:
    def __init__(self, server, explainer, images):
        self._port = server.port
        targets = other_classes(explainer.predict(images).argmax(1), len(explainer.classes))
        self._expected = explainer.explain_batch(images, targets)
        self._requests = [
            _infer(str(n), "UINT8", [1, *image.shape], image.tobytes(), target)
            for n, (image, target) in enumerate(zip(images, targets, strict=True))
        ]
        cut = encoded(images[0])[:60]
        self._malformed = itertools.cycle(
            [
                http_request(b'{"inputs": ['),
                http_request(b"{}", 99),
                _infer("short", "UINT8", [1, 28, 28], b"abc", 1),
                _infer("class", "UINT8", [1, 28, 28], bytes(784), 77),
                _infer("file", "BYTES", [1], len(cut).to_bytes(4, "little") + cut, 1),
                _infer("huge", "UINT8", [10**6, 28, 28], b"", 1),
            ]
        )
        self._numbers = itertools.cycle(range(len(images)))

    def run(self, clients, go_on, malformed=True, beside=None):
        """Send while `go_on(outcomes)`. An outcome is "right", "refused", or what went wrong.

        `beside` is a coroutine function to run meanwhile. `seconds` gets each request's time.
        """
        outcomes, self.seconds = Counter(), []

        async def client():
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
            while go_on(outcomes):
                number = next(self._numbers)
                bad = malformed and number % _ONE_MALFORMED_IN == 0
                request = next(self._malformed) if bad else self._requests[number]
                started = time.perf_counter()
                status, head, body = await exchange(reader, writer, request)
                self.seconds.append(time.perf_counter() - started)
                if bad and status in (400, 413):
                    outcomes["refused"] += 1
                elif not bad and status == 200:
                    outcomes["right" if self._is_right(number, head, body) else "wrong"] += 1
                else:
                    outcomes[f"status {status}"] += 1
            writer.close()

        async def together():
            async with asyncio.TaskGroup() as group:
                others = beside and group.create_task(beside())
                await asyncio.gather(*(client() for _ in range(clients)))
                if others:
                    others.cancel()

        asyncio.run(together())
        return outcomes

    def _is_right(self, number, head, body):
        length = _header(head, b"inference-header-content-length")
        fields, expected = json.loads(body[:length]), self._expected[number].image
        # The picture is the last output. Rounding may move the end of a search by one step.
        image = np.frombuffer(body[-expected.size :], np.uint8)
        close = np.abs(image.astype(int) - expected.ravel()).mean() < 2
        return fields["id"] == str(number) and close


async def exchange(reader, writer, request):
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    return int(head[9:12]), head, await reader.readexactly(_header(head, b"content-length"))


def _header(head, name):
    return int(re.search(b"\n" + name + rb": (\d+)", head)[1])


def _infer(identifier, datatype, shape, raw, target):
    image = {"name": "image", "datatype": datatype, "shape": shape}
    inputs = [
        image | {"parameters": {"binary_data_size": len(raw)}},
        {"name": "target", "datatype": "INT64", "shape": [1], "data": [target]},
    ]
    fields = {"id": identifier, "inputs": inputs, "parameters": {"binary_data_output": True}}
    text = json.dumps(fields).encode()
    return http_request(text + raw, len(text))


def http_request(body, json_length=None, path=INFER):
    lines = [f"POST {path} HTTP/1.1", "Host: 127.0.0.1", f"Content-Length: {len(body)}"]
    if json_length:
        lines.append(f"Inference-Header-Content-Length: {json_length}")
    return "\r\n".join([*lines, "", ""]).encode() + body
