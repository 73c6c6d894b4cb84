"""Turns a UniMP run of format version 1 into the settings and data that give its answers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from pgl_hin.base.run_folder import StoredModel
from pgl_hin.core.storage import JsonObject
from pgl_hin.models.unimp.filling import FILLED
from pgl_hin.models.unimp.node_inputs import NodeInputs
from pgl_hin.models.unimp.scaling import StandardisedFeatures

if TYPE_CHECKING:
    from pgl_hin.models.unimp.neighbourhoods import EdgeSchema


def migrate(stored: StoredModel) -> None:
    """Turn off what such a run lacks. Its weights keep their names and shapes."""
    stored.settings |= {"relation_attention": False, "reverse_messages": False}
    stored.settings["propagated_size"] = 0
    stored.results["text_version_"] = 1
    if stored.settings["fill_features"] == "auto":
        bare = all(nodes.features.keys() <= {FILLED} for nodes in stored.graph.nodes.values())
        stored.settings["fill_features"] = "metapath2vec" if bare else "none"
    stored.results["thresholds_"] = None


def describes_nodes(schema: Mapping[str, object]) -> bool:
    """Version 1 kept the scaling of the node features in `schema_`, beside that of the edges."""
    return "nodes" in schema


def split_schema(stored: Mapping[str, object]) -> tuple[NodeInputs, "EdgeSchema"]:
    """The nodes' part of such a schema as inputs, and the edges' part."""
    schema = cast(JsonObject, stored)
    encoders = {
        node_type: StandardisedFeatures(node_type, schema["features"][node_type], scaling)
        for node_type, scaling in schema["nodes"].items()
    }
    return NodeInputs(encoders), {"edges": schema["edges"], "kinds": schema["kinds"]}
