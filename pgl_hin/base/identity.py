"""What the result of a training depends on, by which runs and ranks are compared."""

import json

from pgl_hin.base.checkpoints import files_checksum
from pgl_hin.core.storage import JsonObject
from pgl_hin.graph import HeteroGraph

_NO_BEARING_ON_RESULTS = ("threads", "verbose", "device", "replicated", "log_dir")
_NAMING_FILES = ("path", "warm_start_from", "ernie_name")
"""The settings that may name files which training reads."""


def identity_of(name: str, settings: JsonObject, graph: HeteroGraph) -> JsonObject:
    keywords = {k: v for k, v in settings.items() if k not in _NO_BEARING_ON_RESULTS}
    identity = {"model": name, "graph": graph.digest(), **json.loads(json.dumps(keywords))}
    for key in _NAMING_FILES:
        if isinstance(pattern := keywords.get(key), str):
            identity[f"file in {key}"] = files_checksum(pattern)
    return identity
