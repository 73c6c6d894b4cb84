"""The FastAPI application of a run folder."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.routing import Route

import pgl_hin
from pgl_hin.base import Model
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.runtime import thread_count
from pgl_hin.core.storage import JsonObject, PathLike
from pgl_hin.serving.http import schemas
from pgl_hin.serving.http.batching import Batcher
from pgl_hin.serving.http.explorer import Explorer, add_explorer, page_files
from pgl_hin.serving.http.gate import Gate
from pgl_hin.serving.http.json_routes import REFUSED, JsonRoutes, refusal
from pgl_hin.serving.http.live import Live
from pgl_hin.serving.http.metrics import Metrics
from pgl_hin.serving.http.service import Index, Service

_SHORTEST_TOKEN = 16
_STALE = "The run folder cannot be loaded, so an earlier model answers. The server's log says why."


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
        kind = repr(request.relation), request.strict, request.text is None
        answer = await batcher.answer(live.current.service.recommend, request, kind)
        if answer["fallback"]:
            metrics.fallbacks.inc()
        return answer

    @router.post("/similar", response_model=schemas.Items)
    async def similar(request: schemas.SimilarRequest) -> JsonObject:
        """The nodes that are most like a node, or like a text."""
        shared = request.model_dump_json(exclude={"node", "text", "neighbours"})
        service = live.current.service
        kind = shared, service.type_in(request), request.text is None, request.neighbours is None
        return await batcher.answer(service.similar, request, kind)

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
        What requests must send as `Authorization: Bearer TOKEN`. Without one, only requests from
        this machine to localhost are answered.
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
        exception_handlers=dict.fromkeys(REFUSED, refusal),
        docs_url=None,  # Both of FastAPI's pages load their scripts from a CDN.
        redoc_url=None,
        # Traces would hold users' searches, and looking for a tracer slows every request.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.live = live
    _add_questions(app.router, live, workers, metrics)
    _add_operations(app.router, live, metrics)
    add_explorer(app.router, lambda: live.current)
    paths = [route.path for route in app.routes if isinstance(route, Route)]
    app.add_middleware(JsonRoutes, list(app.routes))
    app.add_middleware(Gate, token, ["/health", *page_files()], paths, metrics)
    if token is not None:
        _declare_token(app.openapi())
    return app


def _declare_token(description: JsonObject) -> None:
    """The gate checks the token before any route sees a request, so FastAPI does not know of it."""
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}]
    description["paths"]["/health"]["get"]["security"] = []
