"""Listen, warm up, serve, and stop once the accepted requests are answered."""

import asyncio
import gc
import logging
import math
import signal
import socket

import uvicorn

from cfx_runtime.errors import InputError
from cfx_runtime.server.request_log import Record, recorded
from cfx_runtime.server.routes import create_app
from cfx_runtime.server.service import Service

log = logging.getLogger(__name__)

# Longer than proxies keep an idle connection, so that they never reuse one as it closes.
_KEEP_ALIVE_SECONDS = 620
_SECONDS_TO_SEND_ANSWERS = 5
# More than a full batch of requests holds, so that few of their objects live to be walked.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def listen(host: str, port: int) -> socket.socket:
    if not host:
        raise InputError("the host is empty; pass 0.0.0.0 to listen on every interface")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    # Connections inherit this. Without it, each answer waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(service: Service, token: str | None, listener: socket.socket, record: Record) -> None:
    config = uvicorn.Config(
        recorded(create_app(service, token), record),
        interface="asgi3",
        http="h11",  # uvicorn's other parser puts no bound on the size of headers.
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=math.ceil(service.timeout) + _SECONDS_TO_SEND_ANSWERS,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again once it has stopped, which would make a clean stop a failure.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    host, port = listener.getsockname()[:2]
    log.info(f"listening on http://{f'[{host}]' if ':' in host else host}:{port}")
    asyncio.run(_serve(server, service, listener))


def _what_is_shared(service: Service) -> str:
    if any(model.shares_pixels for model in service.models.values()):
        line = "training pixels are shared: answers and examples may show your training pictures"
    else:
        line = "training pixels are not shared (--share-training-pixels would allow that)"
    if without := [name for name, examples in service.examples.items() if not examples]:
        line += f"; the page has no examples for {', '.join(without)}, so pass --examples DIR"
    return line


async def _serve(server: uvicorn.Server, service: Service, listener: socket.socket) -> None:
    serving = asyncio.create_task(server.serve([listener]))
    try:
        for model in service.models.values():
            if not server.should_exit:
                await asyncio.to_thread(model.warm_up)
        if not server.should_exit:
            gc.freeze()  # All that is loaded stays, so collections need not walk it again.
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            service.ready = True
            served = (f"{name} on {m.explainer.device}" for name, m in service.models.items())
            log.info(f"ready: {', '.join(served)}")
            log.info(_what_is_shared(service))
    except BaseException:
        server.should_exit = True
        raise
    finally:
        await serving
