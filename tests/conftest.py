import os
from pathlib import Path

import pytest
from hypothesis import settings

from pgl_hin.io.generate import academic_network

ROOT = Path(__file__).resolve().parents[1]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("PGL_HIN_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not folder.is_dir():
        pytest.skip(f"no real data at {folder}; set PGL_HIN_DATA")
    os.environ["PGL_HIN_DATA"] = str(folder)
    return folder


@pytest.fixture
def academic():
    return academic_network(authors=200, papers=600, venues=8)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def edge_weights(graph, relation):
    """{(source id, destination id): weight}"""
    entries = graph.adjacency(relation).tocoo()
    pairs = zip(
        graph.ids(relation[0])[entries.row], graph.ids(relation[-1])[entries.col], strict=True
    )
    return dict(zip(pairs, entries.data.tolist(), strict=True))
