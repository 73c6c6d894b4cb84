"""A short way from a POST's bytes to its handler, and errors as responses."""

from collections.abc import Iterable
from typing import get_type_hints

from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from pgl_hin.core.errors import InputError
from pgl_hin.serving.http.gate import route_path
from pgl_hin.serving.http.schemas import problem_in
from pgl_hin.serving.lookup import UnknownNode

REFUSED = (InputError, RequestValidationError, HTTPException)
"""The errors that a request is to blame for."""


async def refusal(_: Request, error: Exception) -> Response:
    """The response to one of `REFUSED`."""
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return JSONResponse({"detail": f"{first['loc'][-1]}: {first['msg']}."}, 422)
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, UnknownNode) else 422)


class JsonRoutes:
    """ASGI middleware that answers the POST routes, whose one parameter is the model `request`.

    FastAPI declares and documents these routes, but its routing and its general handler would
    cost more than a search in a batch does. Here pydantic reads the bytes, which also bounds their
    nesting, and writes the answer, with null for any number that is not finite.
    """

    def __init__(self, app: ASGIApp, routes: Iterable[BaseRoute]) -> None:
        self._app = app
        self._handlers = {
            route.path: (get_type_hints(route.endpoint)["request"], route.endpoint)
            for route in routes
            if isinstance(route, APIRoute) and route.methods == {"POST"}
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._handlers.get(route_path(scope)) if scope.get("method") == "POST" else None
        if handler is None:
            await self._app(scope, receive, send)
            return
        (schema, endpoint), request = handler, Request(scope, receive)
        try:
            answer = await endpoint(schema.model_validate_json(await request.body()))
            response = Response(to_json(answer, inf_nan_mode="null"), media_type="application/json")
        except ValidationError as error:
            response = JSONResponse({"detail": problem_in(error)}, 422)
        except REFUSED as error:
            response = await refusal(request, error)
        except ClientDisconnect:
            response = Response(status_code=400)
        await response(scope, receive, send)
