"""Runs the application on uvicorn."""

import os
import socket
import sys

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pgl_hin.core.errors import BadInputError
from pgl_hin.serving.http.gate import is_loopback

MOST_CONNECTIONS = 1000
LARGEST_HEAD = 1 << 16
_SECONDS_TO_FINISH = 10
_SECONDS_TO_HOLD_THE_GIL = 2e-4


class _BoundedHeads(HttpToolsProtocol):
    """uvicorn's fast parser would collect an address or headers of any size."""

    _head_bytes: int | None = 0
    """What has arrived of the present request's head, or None once its body has begun."""

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > LARGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The headers are larger than {LARGEST_HEAD:,} bytes.")

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()


def require_token_beyond_loopback(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise BadInputError(
            f"On {host!r}, other machines could read the model and its graph, so a token is "
            "needed. Set PGL_HIN_TOKEN or give --token-file. This makes one: "
            'python -c "import secrets; print(secrets.token_urlsafe())"'
        )


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number and number > 0 else error
        raise BadInputError(
            f"Cannot listen on {host}, port {port} ({cause}). Choose another --port or --host."
        ) from error
    # Connections inherit this. Without it, an answer's body may wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def server_for(app: ASGIApp) -> uvicorn.Server:
    """There is no access log, because it would hold users' ids and searches."""
    config = uvicorn.Config(
        app,
        http=_BoundedHeads,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        limit_concurrency=MOST_CONNECTIONS,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Answer until SIGINT or SIGTERM, and then finish the requests that are under way."""
    # A search takes the GIL back after each kernel, and would wait 5 ms for a busy event loop.
    sys.setswitchinterval(_SECONDS_TO_HOLD_THE_GIL)
    try:
        server_for(app).run([listener])
    except KeyboardInterrupt:  # uvicorn raises it again once it has shut down.
        return
