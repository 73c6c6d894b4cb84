"""The FastAPI application of a run folder."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, get_type_hints

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.routing import Route

import pgl_hin
from pgl_hin.base import Model
from pgl_hin.core.errors import BadInputError, InputError
from pgl_hin.core.runtime import thread_count
from pgl_hin.core.storage import JsonObject, PathLike
from pgl_hin.serving.http import schemas
from pgl_hin.serving.http.batching import Batcher
from pgl_hin.serving.http.explorer import Explorer, add_explorer, page_files
from pgl_hin.serving.http.gate import Gate
from pgl_hin.serving.http.live import Live
from pgl_hin.serving.http.metrics import Metrics
from pgl_hin.serving.http.service import Index, Service
from pgl_hin.serving.lookup import UnknownNode

_SHORTEST_TOKEN = 16
_STALE = "The run folder cannot be loaded, so an earlier model answers. The server's log says why."


class _JsonRoute(APIRoute):
    """A POST route that gives the body's bytes to pydantic, and writes the answer as it is.

    That is faster than FastAPI's general handler. pydantic's parser also bounds the nesting, and
    its writer turns a number that is not finite into null.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if self.methods != {"POST"}:
            return super().get_route_handler()
        schema = get_type_hints(self.endpoint)["request"]

        async def handle(request: Request) -> Response:
            try:
                parsed = schema.model_validate_json(await request.body())
            except ValidationError as error:
                return JSONResponse({"detail": schemas.problem_in(error)}, 422)
            except ClientDisconnect:
                return Response(status_code=400)
            answer = to_json(await self.endpoint(parsed), inf_nan_mode="null")
            return Response(answer, media_type="application/json")

        return handle


async def _refuse_input(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, UnknownNode) else 422)


async def _refuse_parameters(_: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    first = error.errors()[0]
    return JSONResponse({"detail": f"{first['loc'][-1]}: {first['msg']}."}, 422)


def _add_questions(
    router: APIRouter, live: Live[Explorer], workers: ThreadPoolExecutor, metrics: Metrics
) -> None:
    batcher = Batcher(workers, metrics.batch_size.observe)

    async def alone(answer: Callable[[Any], JsonObject], request: schemas.Request) -> JsonObject:
        return await asyncio.get_running_loop().run_in_executor(workers, answer, request)

    @router.post("/recommend", response_model=schemas.Items)
    async def recommend(request: schemas.RecommendRequest) -> JsonObject:
        """The best new items for a user, for a visitor's history, or for a text."""
        # Reading a text is slow, so requests without one do not wait in the same queue.
        kind = tuple(request.relation or ()), request.strict, request.text is None
        answer = await batcher.answer(live.current.service.recommend, request, kind)
        if answer["fallback"]:
            metrics.fallbacks.inc()
        return answer

    @router.post("/similar", response_model=schemas.Items)
    async def similar(request: schemas.SimilarRequest) -> JsonObject:
        """The nodes that are most like a node, or like a text."""
        shared = request.model_dump_json(exclude={"node", "text", "neighbours"})
        kind = shared, request.text is None, request.neighbours is None
        return await batcher.answer(live.current.service.similar, request, kind)

    @router.post("/score", response_model=schemas.Scores)
    async def score(request: schemas.ScoreRequest) -> JsonObject:
        """The scores of given pairs of a user and an item."""
        return await alone(live.current.service.score, request)

    @router.post("/explain", response_model=schemas.Explanation)
    async def explain(request: schemas.ExplainRequest) -> JsonObject:
        """Why an item is recommended."""
        return await alone(live.current.service.explain, request)

    @router.post("/labels", response_model=schemas.Labels)
    async def labels(request: schemas.LabelsRequest) -> JsonObject:
        """The labels or the cluster of a node or of a text, and the probability of each class."""
        return await alone(live.current.service.labels, request)


def _add_operations(router: APIRouter, live: Live[Explorer], metrics: Metrics) -> None:
    @router.get("/health", tags=["operations"])
    async def health() -> schemas.Health:
        """The status is 200 whenever a model answers. No token is needed."""
        if live.problem:
            return schemas.Health(status="stale", version=live.current.version, problem=_STALE)
        return schemas.Health(status="ok", version=live.current.version, problem=None)

    @router.get("/metrics", tags=["operations"], response_class=PlainTextResponse)
    def prometheus_metrics() -> Response:
        """Requests, batches, loads and memory, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


def create_app(
    folder: PathLike,
    *,
    token: str | None = None,
    relation: Sequence[str] | None = None,
    index: Index = "exact",
    reload_seconds: float = 0.5,
) -> FastAPI:
    """Load a run folder, and make the application that serves it and follows its changes.

    Parameters
    ----------
    folder : str or Path
        A folder that `train` or `save` wrote.
    token : str, optional
        What requests must send as `Authorization: Bearer TOKEN`. Without one, only requests that
        are addressed to localhost are answered, and the application must listen only there.
    relation : sequence of str, optional
        What to recommend unless a request says. By default, it is the model's own.
    index : {"exact", "faiss"}
        As for `Recommender`.
    reload_seconds : float
        How often to look for a new model in the folder.

    Returns
    -------
    fastapi.FastAPI
        It watches the folder from the start of its lifespan to the end.

    Example
    -------
    >>> import uvicorn
    >>> uvicorn.run(create_app("output/demo"))  # doctest: +SKIP
    """
    if token is not None and not re.fullmatch(f"[!-~]{{{_SHORTEST_TOKEN},}}", token):
        raise BadInputError(
            f"The token must be {_SHORTEST_TOKEN} or more ASCII letters, digits or signs, without "
            "spaces. Choose another."
        )

    def prepare(model: Model, data: Path) -> Explorer:
        service = Service(model, data, relation, index)
        service.warm()
        return Explorer(service, version=data.name.removeprefix("data-"))

    metrics = Metrics()
    live = Live(Path(folder).absolute(), prepare, metrics)
    workers = ThreadPoolExecutor(thread_count() + 2, "pgl_hin-answer")

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with workers, live.watching(reload_seconds):
            yield

    app = FastAPI(
        title="pgl_hin",
        version=pgl_hin.__version__,
        lifespan=lifespan,
        responses={"4XX": {"model": schemas.Problem}},
        exception_handlers={InputError: _refuse_input, RequestValidationError: _refuse_parameters},
        docs_url=None,  # Both of FastAPI's pages load their scripts from a CDN.
        redoc_url=None,
    )
    app.router.route_class = _JsonRoute
    app.state.live = live
    _add_questions(app.router, live, workers, metrics)
    _add_operations(app.router, live, metrics)
    add_explorer(app.router, lambda: live.current)
    paths = [route.path for route in app.routes if isinstance(route, Route)]
    app.add_middleware(Gate, token, ["/health", *page_files()], paths, metrics)
    if token is not None:
        _declare_token(app.openapi())
    return app


def _declare_token(description: JsonObject) -> None:
    """The gate checks the token before any route sees a request, so FastAPI does not know of it."""
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}]
    description["paths"]["/health"]["get"]["security"] = []
