"""What every request passes first: who may ask, and how much they may send."""

import hmac
import ipaddress
import time
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pgl_hin.serving.http.metrics import Metrics

LARGEST_BODY = 1 << 20
_TOO_LARGE = f"The body is larger than {LARGEST_BODY:,} bytes. Ask in parts."
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine. No name is looked up."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def route_path(scope: Scope) -> str:
    """The path within this application, which may be mounted in another."""
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


@lru_cache(maxsize=16)
def _names_loopback(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host_header.decode("latin-1")).hostname or "")
    except ValueError:
        return False


@lru_cache(maxsize=16)
def _is_remote(client: str) -> bool:
    """Another ASGI server may listen anywhere. A Unix socket or a test has no IP address."""
    try:
        address = ipaddress.ip_address(client)
    except ValueError:
        return False
    return not (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _is_from_another_site(headers: dict[bytes, bytes]) -> bool:
    """Browsers say where a request comes from. Other clients send neither of these headers."""
    if b"origin" in headers and headers[b"origin"].partition(b"://")[2] != headers.get(b"host"):
        return True
    return headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")


def _limited(receive: Receive) -> Receive:
    """A chunked body does not announce its length, so it is counted as it arrives."""
    received = 0

    async def receive_within_limit() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > LARGEST_BODY:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return receive_within_limit


class Gate:
    """ASGI middleware that admits requests, limits their size and counts them.

    With a token, whoever has it is admitted. Without one, the server is for this machine alone.
    A page of another site could still make the user's browser call it, either directly or under a
    name of that site's own which it has pointed at 127.0.0.1. Both are refused.

    `public` are the paths that hold no data and so need no token. `routes` are all the paths.
    """

    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        public: Collection[str],
        routes: Collection[str],
        metrics: Metrics,
    ) -> None:
        self._app, self._metrics = app, metrics
        self._token = None if token is None else token.encode()
        self._public, self._routes = frozenset(public), frozenset(routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 500

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        path = route_path(scope)
        respond = self._refusal(path, scope) or self._app
        try:
            await respond(scope, _limited(receive), send_with_headers)
        finally:
            route = path if path in self._routes else "other"
            self._metrics.note_request(route, status, time.perf_counter() - started)

    def _refusal(self, path: str, scope: Scope) -> ASGIApp | None:
        headers, client = dict(scope["headers"]), scope.get("client")
        if self._token is not None:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            has_token = scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token)
            if not has_token and path not in self._public:
                detail = "This server needs its token. Send the header Authorization: Bearer TOKEN."
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        elif client and _is_remote(client[0]):
            return JSONResponse({"detail": "To serve other machines, start with a token."}, 403)
        elif not _names_loopback(headers.get(b"host", b"")):
            detail = "The Host header must name localhost. For other names, start with a token."
            return JSONResponse({"detail": detail}, 403)
        elif _is_from_another_site(headers) and path not in self._public:
            return JSONResponse({"detail": "Pages of other sites may not call this server."}, 403)
        if (length := headers.get(b"content-length", b"")).isdigit() and int(length) > LARGEST_BODY:
            return JSONResponse({"detail": _TOO_LARGE}, 413)
        return None
