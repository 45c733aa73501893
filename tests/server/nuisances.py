"""Clients that strain a server: short deadlines, hang-ups and the largest uploads."""

import asyncio
import io
import itertools
import json
from collections import Counter

from PIL import Image

from tests.server.load import exchange, http_request
from tests.server.servers import ENDLESS, json_request

SECONDS_BETWEEN_DEADLINES, TIME_LIMIT = 0.05, 0.05
LEAVERS, SECONDS_BEFORE_LEAVING, SECONDS_AWAY = 3, 0.1, 0.9
UPLOADERS, LARGE_SIZE = 3, (10_240, 7_700)


class Nuisances:
    """Every other short deadline, and every hang-up, is of a search that would take seconds."""

    def __init__(self, server, digits):
        self._port, self.outcomes = server.port, Counter()

        def asking(**options):
            return http_request(json.dumps(json_request(digits[:1], **options)).encode())

        self._hurried = [asking(time_limit=TIME_LIMIT, **options) for options in ({}, ENDLESS)]
        self._endless = [asking(**ENDLESS | {"max_steps": 100_000 - n}) for n in range(LEAVERS)]
        large = Image.fromarray(digits[0]).convert("RGB").resize(LARGE_SIZE, Image.NEAREST)
        large.save(file := io.BytesIO(), "JPEG")
        self._large = http_request(file.getvalue(), path="/explain/mnist")

    async def __call__(self):
        """Until it is cancelled."""
        async with asyncio.TaskGroup() as group:
            for number in range(LEAVERS):
                group.create_task(self._leave(number))
            for _ in range(UPLOADERS):
                group.create_task(self._upload())
            for request in itertools.cycle(self._hurried):
                group.create_task(self._ask("short deadline", request))
                await asyncio.sleep(SECONDS_BETWEEN_DEADLINES)

    async def _ask(self, kind, request):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        try:
            self.outcomes[f"{kind}: {(await exchange(reader, writer, request))[0]}"] += 1
        finally:
            writer.close()

    async def _upload(self):
        while True:
            await self._ask("large upload", self._large)

    async def _leave(self, number):
        await asyncio.sleep(number / LEAVERS)
        while True:
            try:
                async with asyncio.timeout(SECONDS_BEFORE_LEAVING):
                    await self._ask("endless search", self._endless[number])
            except TimeoutError:
                self.outcomes["hung up"] += 1
            await asyncio.sleep(SECONDS_AWAY)
