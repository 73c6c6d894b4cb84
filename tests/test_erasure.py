"""After an update, nothing that only a removed node had is in any byte of the run folder."""

import shutil

import numpy as np
import pytest
from conftest import VERSION1_RUNS, Interrupting
from small_shop import (
    ERASED,
    PRICE,
    SECRET,
    files_holding,
    secret_bytes,
    write_shop,
)

import pgl_hin as hin
from pgl_hin.base.registry import built_in_models
from pgl_hin.cli import main
from pgl_hin.text import TextVectors, forget_texts

PATH, BUY = "user-item-user", ["user", "buy", "item"]
WALKS = {"embed_size": 8, "walk_times": 2, "walk_len": 10}
TEXT = {"frozen_epochs": 1, "epochs": 0, "hidden_size": 8}
MODELS = {
    "attrhin2vec": {"meta_path": PATH, "attr_size": 8, **WALKS},
    "auto": {"relation": BUY, "models": ["pathsim"]},
    "classifier_blend": {"models": [{"name": "gnetmine"}, {"name": "path_classifier"}]},
    "deepwalk": {"hierarchical_softmax": True, **WALKS},
    "erniesage": {"relation": BUY, **TEXT},
    "erniesage_classifier": TEXT,
    "gnetmine": {},
    "graph_filter": {"relation": BUY, "embed_size": 8},
    "graphsage": {"relation": BUY, "embed_size": 8, "epochs": 1},
    "line": {"embed_size": 8, "samples": 2000},
    "metapath2vec": {"meta_path": "auto", **WALKS},
    "netclus": {
        "center": "user",
        "n_clusters": 3,
        "restarts": 1,
        "priors": {"item": {f"{SECRET}mug": 0}, "tag": {"t1": 1}},
    },
    "netmf": {"embed_size": 8},
    "node2vec": WALKS,
    "pairwise_random_walk": {"meta_path": PATH},
    "path_classifier": {},
    "path_random_walk": {"meta_path": PATH},
    "pathselclus": {
        "meta_path": "user-item",
        "seeds": {f"{SECRET}ann": f"{SECRET}club", "u1": "B", "u2": "C"},
        "restarts": 1,
    },
    "pathsim": {"meta_path": PATH},
    "personalised_pagerank": {},
    "pte": {"embed_size": 8, "samples": 2000},
    "rankclus": {"meta_path": "user-item", "n_clusters": 3, "restarts": 1},
    "ranker_blend": {
        "relation": BUY,
        "models": [{"name": "deepwalk", **WALKS}, {"name": "pathsim", "meta_path": PATH}],
    },
    "simrank": {},
    "unimp": {"epochs": 2, "hidden_size": 4, "propagated_size": 8},
}


def trained(tmp_path, name, graph=None, **config):
    graph = graph or write_shop(tmp_path)
    model = {"name": name, **MODELS.get(name, {}), **config.pop("model", {})}
    config |= {"graph": graph, "model": model, "save_dir": tmp_path / "run"}
    return hin.train(config), tmp_path / "run"


def vectors_of_the_erased(model):
    for node_type, node in (each.split(":") for each in ERASED):
        for result in ("embeddings_", "context_"):
            if node_type in getattr(model, result, {}):
                vector = getattr(model, result)[node_type][model.graph_.rows(node_type, [node])[0]]
                # Text alone may give two nodes the same vector.
                twins = (getattr(model, result)[node_type] == vector).all(axis=1).sum()
                yield from [vector.tobytes()] * bool(vector.any() and twins == 1)


def test_every_model_is_tried():
    assert set(built_in_models()) == {*MODELS, "corpus"}


@pytest.mark.parametrize("name", MODELS)
def test_nothing_of_theirs_stays(name, tmp_path, write, request):
    keys = {}
    if "ernie_name" in hin.base.registry.model_class(name, "").__dataclass_fields__:
        keys["ernie_name"] = request.getfixturevalue("small_ernie")
    model, run = trained(tmp_path, name, model=keys)
    prices = np.float32(PRICE).tobytes(), np.float64(PRICE).tobytes()
    needles = [*secret_bytes(), *prices, *vectors_of_the_erased(model)]
    assert files_holding(run, needles)

    today = write("today.csv", f"shopper,thing,day\nnew,i1,900\nnew,i4,901\n{SECRET}ann,i7,902\n")
    people = write("people.csv", "id,name,bio,town,age\nnew,New,blue,town1,33\n")
    arguments = ["update", "-m", str(run), "--edges", f"buy={today}", "--nodes", f"user={people}"]
    assert main([*arguments, "--remove", *ERASED]) == 0
    assert files_holding(run, needles) == []

    updated = hin.load(run)
    assert updated.name == model.name
    if isinstance(updated, hin.Ranker):
        ids = hin.Recommender(updated, relation=BUY).recommend(["new", "u0"], k=30)[0]
        assert ids[0, 0] is not None
        assert not any(SECRET in str(each) for each in ids.ravel())
    else:
        assert updated.labels_["user"][updated.graph_.rows("user", ["new"])[0]] not in (None, -1)
    # The source files still hold them.
    assert main(["update", "-m", str(run), "--graph"]) == 0
    assert files_holding(run, needles) == []


def test_the_files_around_the_model_are_cleared(tmp_path, capsys):
    graph = write_shop(tmp_path)
    graph["labels"]["user"] = {
        "path": {"id": [f"{SECRET}ann", "u1", "u2"], "label": [SECRET, "a", "b"]}
    }
    graph["edges"][1]["where"] = ["user", [f"{SECRET}ann", f"{SECRET}bob", "u1", "u2"]]
    links = {"relation": BUY, "per_node": 1}
    model, run = trained(tmp_path, "node2vec", graph, eval={"links": links})
    assert files_holding(run, secret_bytes()).count("held_out.arrow")
    for command in (
        ["export", "--names"],
        ["export", "--format", "npy"],
        ["plot", "--kind", "pca", "--format", "svg"],
        ["infer", "--for", "user:u0", "--recommend", "item", "--index", "faiss"],
    ):
        assert main([*command, "-m", str(run)]) == 0
    assert main(["walk", "-c", str(run / "config.yaml")]) == 0
    with pytest.raises(KeyboardInterrupt):
        hin.Node2Vec(**WALKS).fit(model.graph_, Interrupting(run / "checkpoint", 1))
    shutil.copytree(model.run_files_.folder, run / f"data-{'0' * 32}")
    (run / "export" / f".{'a' * 32}-vectors.txt").write_text(SECRET)
    (run / "export" / "mine.txt").write_text(SECRET)

    hin.update(run, remove=ERASED)
    assert files_holding(run, secret_bytes()) == ["export/mine.txt"]
    assert "may hold removed nodes: export/mine.txt" in capsys.readouterr().err
    left = {path.suffix for path in run.rglob("*")}
    assert left.isdisjoint({".faiss", ".svg", ".bin"})
    assert not (run / "checkpoint").exists()

    # The config still trains, and neither it nor the first one brings them back.
    (run / "export" / "mine.txt").unlink()
    hin.train(run / "config.yaml")
    trained(tmp_path, "node2vec", graph, eval={"links": links})
    assert main(["walk", "-c", str(run / "config.yaml")]) == 0
    assert files_holding(run, secret_bytes()) == []


def test_a_class_that_only_they_had_goes_too(tmp_path):
    graph = write_shop(tmp_path)
    with open(graph["labels"]["user"], "a") as file:
        file.write(f"{SECRET}bob,{SECRET}class\n")
    model, run = trained(tmp_path, "gnetmine", graph)
    assert f"{SECRET}class" in model.classes_
    assert hin.update(run, remove=ERASED).model.classes_ == ["kind0", "kind1", "kind2"]
    assert files_holding(run, secret_bytes()) == []


def test_no_other_way_brings_them_back(tmp_path):
    model, run = trained(tmp_path, "node2vec")
    hin.update(run, remove=ERASED)
    with pytest.raises(hin.BadInputError, match=r"2 user node.*--readmit"):
        model.save(run)
    config = {"graph": write_shop(tmp_path), "model": {"name": "node2vec", **WALKS}}
    hin.train(config, {"warm_start_from": run, "save_dir": tmp_path / "warm"})
    hin.update(tmp_path / "warm", graph=True)
    assert files_holding(tmp_path / "warm", secret_bytes()) == []

    hin.PathSim(PATH).fit(hin.load(run).graph_).save(run)
    applied = ["--graph", str(tmp_path / "warm/config.yaml"), "--save", str(tmp_path / "applied")]
    assert main(["infer", "-m", str(run), *applied]) == 0
    hin.update(tmp_path / "applied", graph=True)
    assert files_holding(tmp_path / "applied", secret_bytes()) == []

    back = hin.update(tmp_path / "applied", graph=True, readmit=["item:" + ERASED[2][5:]])
    assert back.changes.nodes["item"].added == 1
    assert back.kept_out == {"user": 2}


@pytest.mark.parametrize("corpus_stays", [True, False])
def test_a_corpus_run_passes_over_their_tokens(corpus_stays, tmp_path, write):
    corpus = write("sessions.txt", f"{SECRET}ann\n" + f"tea {SECRET}ann cup\nsaw nail\n" * 20)
    config = {"model": {"name": "corpus", "path": corpus, "embed_size": 8, "epochs": 2}}
    old = hin.train(config, {"save_dir": (run := tmp_path / "run")})
    if not corpus_stays:
        corpus.unlink()
    new = hin.update(run, remove=[f"{SECRET}ann"]).model
    assert files_holding(run, secret_bytes()) == []
    assert new.graph_.ids("node").tolist() == ["tea", "cup", "saw", "nail"]
    if not corpus_stays:
        np.testing.assert_array_equal(new.vectors(), old.vectors()[1:])
        return
    assert new.visits_["node"].tolist() == [40] * 4
    write("sessions.txt", corpus.read_text() + "tea pot\n")
    assert hin.update(run, graph=True).changes.nodes["node"].added == 1
    hin.train(config, {"save_dir": run})
    assert files_holding(run, secret_bytes()) == []


def test_their_texts_and_earlier_texts_leave_the_cache(tmp_path, small_ernie):
    model, run = trained(tmp_path, "pathsim")
    texts = list(dict.fromkeys(model.graph_.text("user")))
    TextVectors.from_pretrained(small_ernie).encode(texts, cached=True)
    edited = {"id": [f"{SECRET}bob"], "name": ["B"], "bio": ["red"], "town": ["x"], "age": [1]}
    hin.update(run, nodes={"user": edited}, remove={"user": f"{SECRET}ann"})
    # Other tests may have cached the same texts under another pooling.
    assert [forget_texts([text]) > 0 for text in texts] == [False, False, True, True, True]


@pytest.mark.parametrize("name", VERSION1_RUNS)
def test_a_folder_of_version_1_is_updated(name, version1):
    if name.startswith("erniesage"):
        pytest.importorskip("paddlenlp")
    old = hin.load(version1 / name)
    node_type = old.answered_types()[0]
    gone, *others = old.graph_.ids(node_type)
    hin.update(version1 / name, remove={node_type: [gone]})
    new = hin.load(version1 / name)
    assert new.graph_.ids(node_type).tolist() == others
    assert len(getattr(new, new.saved_arrays[0])[node_type]) == len(others)
