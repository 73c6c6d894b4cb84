"""The requests and answers with which the explorer looks around in a run."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from pgl_hin.core.storage import JsonObject
from pgl_hin.graph import HeteroGraph
from pgl_hin.serving.http.schemas import MOST_ANSWERS, Name, Request

Method = Literal["pca", "tsne"]


class NodeKey(Request):
    type: Name
    id: Name


class Node(BaseModel):
    type: str
    id: str
    name: str = Field(description="The id stands in for a missing name.")


def nodes_at(graph: HeteroGraph, node_type: str, rows: np.ndarray) -> list[Node]:
    nodes = graph.nodes[node_type]
    ids = nodes.ids.take(rows).to_pylist()
    names = nodes.strings["name"].take(rows).to_pylist() if "name" in nodes.strings else ids
    pairs = zip(ids, names, strict=True)
    return [Node(type=node_type, id=node_id, name=name or node_id) for node_id, name in pairs]


class Match(Node):
    edges: int


class Matches(BaseModel):
    nodes: list[Match]


class Fact(BaseModel):
    name: str
    value: str


class Neighbourhood(BaseModel):
    relation: str
    total: int
    nodes: list[Node] = Field(description="Those with the most edges of their own.")


class NodeDetails(Node):
    text: str | None
    facts: list[Fact] = Field(description="Its labels, attributes and numeric columns.")
    neighbours: list[Neighbourhood]


class Column(BaseModel):
    """What `where` can filter on: a category with its commonest values, or a number."""

    name: str
    values: list[str] | None = None
    min: float | None = None
    max: float | None = None


class NodeType(BaseModel):
    name: str
    count: int
    columns: list[Column]
    similar_among: list[str] = Field(description="The types in which /similar can look for it.")
    is_labelled: bool = Field(description="Whether /labels answers for it.")


class Choice(BaseModel):
    value: str
    title: str


class MapOptions(BaseModel):
    types: list[str]
    colors: list[Choice]


class Run(BaseModel):
    model: str
    version: str
    types: list[NodeType]
    edges: int
    relations: list[tuple[str, ...]] = Field(description="What can be recommended.")
    ranks: bool
    makes_clusters: bool
    reads_text: bool
    first_node: Node = Field(description="A node to start from.")
    map: MapOptions | None
    scores: JsonObject = Field(description="The scores in the run's metrics.json.")


class Place(BaseModel):
    x: float
    y: float


class Point(Node, Place):
    group: int = Field(description="A position in `groups`, or -1.")


class Map(BaseModel):
    points: list[Point]
    groups: list[str]
    is_ordered: bool = Field(description="Whether the groups are rising ranges of a number.")
    total: int = Field(description="The number of nodes that the points are a sample of.")


class PlacesRequest(Request):
    method: Method = "pca"
    type: Name | None = Field(None, description="The map's node type. By default, it shows all.")
    nodes: Annotated[list[NodeKey], Field(max_length=MOST_ANSWERS)]


class Places(BaseModel):
    places: list[Place | None] = Field(description="Null for a node that is not on the map.")
