"""The explorer's page, and the routes that only it needs."""

import re
from base64 import b64encode
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.concurrency import run_in_threadpool
from starlette.responses import FileResponse

from pgl_hin.base import Clusterer, Labeller, Ranker
from pgl_hin.serving.http import explorer_schemas as schemas
from pgl_hin.serving.http.catalogue import Catalogue
from pgl_hin.serving.http.node_map import NodeMap
from pgl_hin.serving.http.schemas import LONGEST_NAME
from pgl_hin.serving.http.service import Service

_PAGE = Path(__file__).with_name("page")
# Python's own table of these comes from the registry on Windows, where it is often wrong.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_SCORE_KEYS = ("links", "labels", "leaderboard", "verdict", "at_training")

Parameter = Annotated[str, Query(max_length=LONGEST_NAME)]


class Explorer:
    """One model, as the explorer sees it."""

    def __init__(self, service: Service, version: str) -> None:
        self.service, self.version = service, version
        self.catalogue, self.map = Catalogue(service.model.graph_), NodeMap(service.model)

    def run(self) -> schemas.Run:
        service, model, graph = self.service, self.service.model, self.service.model.graph_
        types = [
            schemas.NodeType(
                name=node_type,
                count=len(nodes),
                columns=self.catalogue.columns(node_type),
                similar_among=service.similar_among(node_type),
                is_labelled=isinstance(model, Labeller) and node_type in model.answered_types(),
            )
            for node_type, nodes in graph.nodes.items()
        ]
        first_type = (service.relations[0] if service.relations else model.answered_types())[0]
        return schemas.Run(
            model=model.name,
            version=self.version,
            types=types,
            edges=graph.num_edges(),
            relations=service.relations,
            ranks=isinstance(model, Ranker),
            makes_clusters=isinstance(model, Clusterer),
            reads_text=service.reads_text,
            first_node=self.catalogue.typical_node(first_type),
            map=self.map.options(),
            scores={key: value for key, value in model.metrics_.items() if key in _SCORE_KEYS},
        )


def page_files() -> dict[str, Path]:
    """Every file that is served, by its path. No request is ever turned into a file's name."""
    own = {f"/page/{file.name}": file for file in _PAGE.iterdir() if file.suffix in _MEDIA_TYPES}
    plotly = Path(str(files("plotly")), "package_data", "plotly.min.js")
    return {"/": own.pop("/page/index.html"), "/plotly.min.js": plotly, **own}


@cache
def _page_headers() -> dict[str, str]:
    """No inline script may run, and the only inline styles are the two that Plotly adds.

    One of those is empty, and gets its rules by script. The other stands whole in Plotly's source.
    """
    source = page_files()["/plotly.min.js"].read_bytes()
    styles = [b"", *re.findall(rb"\.textContent=`([^`$]*)`", source)]
    hashes = " ".join(f"'sha256-{b64encode(sha256(style).digest()).decode()}'" for style in styles)
    policy = (
        f"default-src 'none'; script-src 'self'; style-src 'self' {hashes}; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return {"Content-Security-Policy": policy, "Cache-Control": "no-cache"}


def _sender(file: Path) -> Callable[[], FileResponse]:
    return lambda: FileResponse(file, headers=_page_headers(), media_type=_MEDIA_TYPES[file.suffix])


def add_explorer(router: APIRouter, current: Callable[[], Explorer]) -> None:
    """These routes run on FastAPI's threads, so a slow map holds up no recommendation."""
    for path, file in page_files().items():
        router.add_api_route(path, _sender(file), include_in_schema=False)

    @router.get("/run", tags=["explorer"])
    def run() -> schemas.Run:
        """The model, what it can answer, its graph's types and columns, and its scores."""
        return current().run()

    @router.get("/nodes", tags=["explorer"])
    def nodes(q: Parameter = "") -> schemas.Matches:
        """Search the nodes of all types by a part of their name or id."""
        return current().catalogue.search(q)

    @router.get("/node", tags=["explorer"])
    def node(type: Parameter, id: Parameter) -> schemas.NodeDetails:
        """A node's data and its neighbours."""
        return current().catalogue.details(type, id)

    @router.get("/map", tags=["explorer"])
    def node_map(
        method: schemas.Method = "pca", type: Parameter = "", color: Parameter = "type"
    ) -> schemas.Map:
        """A sample of the nodes of one type, or of all, as points in the plane."""
        return current().map.points(method, type or None, color)

    @router.post("/map/places", tags=["explorer"])
    async def places(request: schemas.PlacesRequest) -> schemas.Places:
        """Where some nodes lie on a map."""
        return await run_in_threadpool(current().map.places, request)
