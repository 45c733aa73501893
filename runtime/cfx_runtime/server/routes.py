"""The URLs, who may call them, and the form of an error."""

import functools
import hmac
import json
from collections.abc import Awaitable, Callable
from importlib import resources

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cfx_runtime.release import VERSION
from cfx_runtime.server import responses
from cfx_runtime.server.service import Service

Endpoint = Callable[[Request], Awaitable[Response]]

_PAGE_FILES = ("page.css", "page.js", "answer.js", "calls.js", "drawing.js")
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_LONGEST_ERROR = 1000


def create_app(service: Service, token: str | None) -> Starlette:
    async def live(request: Request) -> Response:
        return _json({"live": not service.failure}, 503 if service.failure else 200)

    page = _page_file("index.html")

    async def root(request: Request) -> Response:
        """The page, or the probe of KServe's protocol v1."""
        if request.headers.get("accept") != "application/json":
            response = await page(request)
        elif service.failure:
            response = _json({"status": "dead"}, 503)
        else:
            response = _json({"status": "alive"})
        response.headers["Vary"] = "Accept"
        return response

    async def ready(request: Request) -> Response:
        named = {"name": service.model(request).name} if request.path_params else {}
        return _json(named | {"ready": service.ready}, 200 if service.ready else 503)

    async def server(request: Request) -> Response:
        return _json({"name": "cfx", "version": VERSION, "extensions": ["binary_tensor_data"]})

    async def models(request: Request) -> Response:
        return _json({"models": list(service.models)})

    async def model(request: Request) -> Response:
        return _json(responses.metadata(service.model(request)) | {"timeout": service.timeout})

    async def examples(request: Request) -> Response:
        listed = service.examples[service.model(request).name]
        if (index := request.path_params.get("index")) is None:
            offered = [{"name": x.name, "thumbnail": x.thumbnail, "id": x.id} for x in listed]
            return _json({"examples": offered})
        files = {key: x.file for n, x in enumerate(listed) for key in (str(n), x.id)}
        if (file := files.get(index)) is None:
            raise HTTPException(404, f"that is none of this model's {len(listed)} examples")
        return Response(file, 200, _PAGE_HEADERS, "application/octet-stream")

    async def metrics(request: Request) -> Response:
        return service.metrics.response()

    def guarded(path: str, endpoint: Endpoint, method: str = "GET") -> Route:
        return Route(path, _requiring(token, endpoint) if token else endpoint, methods=[method])

    routes = []
    for prefix in ("/v2/models/{model}", "/v2/models/{model}/versions/{version}"):
        routes += [
            guarded(f"{prefix}/infer", service.infer, "POST"),
            guarded(f"{prefix}/ready", ready),
            guarded(prefix, model),
        ]
    routes += [
        guarded("/explain/{model}", service.upload, "POST"),
        guarded("/v1/models/{model}:explain", service.explain_instances, "POST"),
        guarded("/v1/models/{model}:predict", service.predict_instances, "POST"),
        guarded("/v1/models/{model}", ready),
        guarded("/v1/models", models),
        guarded("/examples/{model}", examples),
        guarded("/examples/{model}/{index}", examples),
        guarded("/v2", server),
        guarded("/v2/models", models),
        guarded("/metrics", metrics),
        # Probes carry no token, and the page holds nothing but the form that asks for one.
        Route("/v2/health/live", live),
        Route("/v2/health/ready", ready),
        Route("/", root),
        *(Route(f"/{name}", _page_file(name)) for name in _PAGE_FILES),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refusal})


def _requiring(token: str, endpoint: Endpoint) -> Endpoint:
    @functools.wraps(endpoint)
    async def checked(request: Request) -> Response:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), token.encode()):
            message = "send the server's token in the header 'Authorization: Bearer TOKEN'"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        return await endpoint(request)

    return checked


def _page_file(name: str) -> Endpoint:
    content = (resources.files(__package__) / "page" / name).read_bytes()

    async def send(request: Request) -> Response:
        return Response(content, 200, _PAGE_HEADERS, _MEDIA_TYPES[name.rpartition(".")[2]])

    return send


async def _refusal(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if error.status_code >= 500:  # Other messages may quote what the caller sent.
        request.state.error = error.detail[:_LONGEST_ERROR]
    response = _json({"error": error.detail[:_LONGEST_ERROR]}, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _json(fields: object, code: int = 200) -> Response:
    # Escaped to ASCII, because a caller's text need not be valid Unicode.
    return Response(json.dumps(fields), code, media_type="application/json")
