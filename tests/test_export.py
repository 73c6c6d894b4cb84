from urllib.parse import unquote

import numpy as np
import paddle
import pandas as pd
import pytest
from gensim.models import KeyedVectors

import pgl_hin as hin

USERS = ["007", "New York", "张 三", "50%"]


@pytest.fixture(scope="module")
def model():
    graph = hin.HeteroGraph.from_edges(
        {("u", "i"): (USERS, ["007", "007", "x", "x"])}, nodes={"u": ["alone"]}
    )
    graph.set_names("u", USERS[:3], ["Wei Wang", "Wei Wang", "Bo"])
    return hin.MetaPath2Vec("u-i-u", embed_size=5).fit(graph)


@pytest.mark.parametrize("binary", [False, True])
def test_gensim_loads_word2vec(model, binary, tmp_path):
    def loaded(**options):
        hin.export(model, tmp_path / "v", "word2vec" + "-binary" * binary, **options)
        return KeyedVectors.load_word2vec_format(str(tmp_path / "v"), binary=binary)

    vectors = loaded()
    assert [unquote(key) for key in vectors.index_to_key] == [
        *(f"u:{u}" for u in USERS),
        "i:007",
        "i:x",
    ]
    assert np.array_equal(
        vectors.vectors, np.vstack([model.embeddings_["u"][1:], model.embeddings_["i"]])
    )
    named = loaded(node_types=["u"], names=True).index_to_key
    assert named == ["Wei%20Wang#007", "Wei%20Wang#New%20York", "Bo", "50%25"]


def test_other_formats(model, tmp_path):
    expected = model.embeddings_["u"][1:]
    for form in ("npy", "parquet", "graph4rec", "paddle"):
        assert hin.export(model, tmp_path / form, form, ["u"]) == 4
    assert np.array_equal(np.load(tmp_path / "npy"), expected)
    assert list(map(unquote, (tmp_path / "npy.keys.txt").read_text("utf-8").splitlines())) == USERS
    frame = pd.read_parquet(tmp_path / "parquet")
    assert (frame.id.tolist(), frame.name[2]) == (USERS, "Bo")
    assert np.array_equal(np.vstack(frame.vector), expected)
    key, numbers = (tmp_path / "graph4rec").read_text("utf-8").splitlines()[0].split("\t")
    assert (key, np.array(numbers.split(" "), np.float32).tolist()) == ("007", expected[0].tolist())
    layer = paddle.nn.Embedding(4, 5)
    layer.set_state_dict(paddle.load(str(tmp_path / "paddle")))
    assert np.array_equal(layer(paddle.to_tensor([2])), model.to_paddle("u")(paddle.to_tensor([3])))
    assert np.array_equal(layer.weight, expected)
    with pytest.raises(hin.InputError, match="share some"):
        hin.export(model, tmp_path / "graph4rec", "graph4rec")
    assert len((tmp_path / "graph4rec").read_text("utf-8").splitlines()) == 4
