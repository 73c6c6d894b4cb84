"""`hin.train`, and what a run folder keeps through later saves, failures and resumes."""

import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import yaml
from conftest import ROOT, Interrupting

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.core import storage
from pgl_hin.graph import store
from pgl_hin.graph.digest import checksum
from pgl_hin.pipeline import experiment
from pgl_hin.pipeline.applying import apply_run
from pgl_hin.pipeline.rescoring import rescore

RUN_FILES = {"config.yaml", "metrics.json", "held_out.arrow"}


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"u{user},i{(user + step) % 12}\n" for user in range(24) for step in range(4)]
    Path("buys.csv").write_text("user,item\n" + "".join(rows))
    return {
        "graph": {"edges": [{"src": "user", "dst": "item", "path": Path("buys.csv")}]},
        "model": {"name": "path_random_walk", "meta_path": "user-item-user-item"},
        "eval": {"links": {"relation": ("user", "item"), "ratio": 0.2}},
    }


def written(config, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    edges = [config["graph"]["edges"][0] | {"path": str(Path("buys.csv").absolute())}]
    Path(name).write_text(yaml.safe_dump(config | {"graph": {"edges": edges}}))
    return name


def run_files(folder):
    return {name: path.read_bytes() for name in RUN_FILES if (path := Path(folder, name)).exists()}


def test_a_mapping_a_file_and_the_command_give_one_run(config):
    path = written(config, "c.yaml")
    ours = hin.train(config, {"save_dir": Path("a"), "eval.links.k": np.int64(3)})
    hin.train(path, ["save_dir=b", "eval.links.k=3"])
    hin.train({"_BASE_": path, "save_dir": "c"}, {"eval": {"links": {"k": 3}}})
    assert main(["train", "-c", path, "-o", "save_dir=d", "eval.links.k=3"]) == 0
    assert ours.metrics_["links"]["k"] == 3
    for folder in "abcd":
        assert json.loads(Path(folder, "metrics.json").read_text()) == hin.load(folder).metrics_
        assert hin.load(folder).metrics_["links"] == ours.metrics_["links"]
    assert "save_dir" not in config


def test_a_config_that_cannot_be_recorded_is_refused_before_training(config):
    with pytest.raises(hin.BadInputError, match=r"overrides\.graph\.edges\.0\.path is a Table"):
        hin.train(config, {"graph.edges.0.path": pa.table({"user": [1], "item": [2]})})
    config["model"]["self"] = config
    with pytest.raises(hin.BadInputError, match="32 levels"):
        hin.train(config)
    assert not Path("output").exists()


@pytest.mark.parametrize("largest_unmapped", [0, 1 << 20])
def test_a_second_save_keeps_the_files_of_the_run(config, largest_unmapped, monkeypatch):
    monkeypatch.setattr("pgl_hin.base.run_folder._LARGEST_UNMAPPED", largest_unmapped)
    trained = hin.train(config, {"save_dir": "run"})
    before, scores, loaded = run_files("run"), rescore("run"), hin.load("run")
    assert before.keys() == RUN_FILES
    loaded.save("run")
    assert run_files("run") == before
    shutil.rmtree("run")
    for model, folder in ((loaded, "copy"), (trained, "other")):
        model.save(folder)
        assert (run_files(folder), rescore(folder)) == (before, scores)


def test_a_model_with_another_graph_drops_the_files_of_the_run(config):
    hin.train(config, {"save_dir": "run"})
    model = hin.load("run")
    model.fit(model.graph_).save("run")
    assert run_files("run") == model.metrics_ == {}


def test_a_model_applied_to_another_graph_drops_the_scores_and_its_origin_keeps_them():
    model = hin.train(ROOT / "configs/demo/unimp.yaml", {"save_dir": "run", "model.epochs": 1})
    model.applied_to(model.graph_).save("applied")
    assert run_files("applied") == {}
    assert model.metrics_["labels"]


def test_the_model_outlives_a_failure_to_score_it(config, monkeypatch):
    def fail(*_):
        raise MemoryError

    with monkeypatch.context() as patched:
        patched.setattr(experiment, "score", fail)
        with pytest.raises(MemoryError):
            hin.train(config, {"save_dir": "run"})
    assert "links" not in hin.load("run").metrics_
    monkeypatch.setattr(hin.PathRandomWalk, "fit", fail)
    hin.train(config, {"save_dir": "run"}, resume=True)
    assert hin.load("run").metrics_["links"]["scores"] == rescore("run")["links"]["scores"]


def test_configs_of_one_name_keep_their_own_folders(config):
    paths = [written(config | {"seed": n}, f"{d}/c.yaml") for n, d in enumerate(["a", "b", "x/b"])]
    for path in (*paths, *reversed(paths)):
        hin.train(path)
    seeds = {folder.name: hin.load(folder).seed for folder in Path("output").iterdir()}
    assert sorted(seeds.values()) == [0, 1, 2]
    assert (seeds["c"], seeds["b_c"]) == (0, 1)
    hin.train(written(config | {"seed": 7}, paths[0]))
    assert hin.load("output/c").seed == 7
    for seed in (1, 2, 1):
        hin.train(config | {"seed": seed})
    assert len(list(Path("output").iterdir())) == 5


def test_an_unmarked_folder_goes_to_the_config_with_its_data_and_model(config):
    hin.train(first := written(config, "a/c.yaml"))
    Path("output/c/.pgl_hin.source").unlink()
    hin.train(written(config | {"model": {"name": "personalised_pagerank"}}, "b/c.yaml"))
    hin.train(first, {"seed": 5})
    assert (hin.load("output/c").name, hin.load("output/c").seed) == ("path_random_walk", 5)


def small_graph(
    *,
    ids=("ab", "c"),
    weight=1.0,
    time=1,
    feature=1.0,
    value="red",
    attribute="colour",
    label="good",
    text="tea",
    name="Tea",
    relation="buys",
    symmetry=True,
):
    key = ("user", relation, "item")
    graph = hin.HeteroGraph.from_edges({key: (["u", "u"], ids, [weight, 1.0])}, symmetry=symmetry)
    graph.relations[key] = replace(graph.relations[key], features={"time": np.array([time, 0])})
    graph.set_features("item", ids, [[feature], [0.0]])
    graph.set_attribute("item", ids, [value] * 2, attribute)
    graph.set_labels("item", ids, [label] * 2)
    graph.set_text("item", ids[:1], [text])
    graph.set_names("item", ids[:1], [name])
    return graph


def test_the_digest_notices_every_change_and_nothing_else():
    changes = {"ids": ("a", "bc"), "weight": 2.0, "time": 2, "feature": 2.0, "symmetry": False}
    changes |= dict.fromkeys(["value", "attribute", "label", "text", "name", "relation"], "new")
    digests = {small_graph(**{key: value}).digest() for key, value in changes.items()}
    assert len(digests | {small_graph().digest()}) == len(changes) + 1
    small_graph().save("graph")
    assert hin.load("graph").digest() == small_graph().digest()
    texts = pa.array(["a", "b", "c"], pa.large_string())
    assert checksum(texts[1:]) == checksum(pa.array(["b", "c"])) != checksum(texts[:2])


def test_resume_notices_a_corpus_with_the_same_counts_in_another_order():
    Path("walks.txt").write_text("a b c d\n" + "a b c d\n" * 5000)
    settings = {"path": "walks.txt", "embed_size": 8, "epochs": 50}
    with pytest.raises(KeyboardInterrupt):
        hin.CorpusSkipGram(**settings).fit(None, Interrupting("checkpoint", after=1))
    config = {"model": {"name": "corpus", **settings, "epochs": 1}, "save_dir": "run"}
    seconds = hin.train(config).metrics_["train_seconds"]
    assert hin.train(config, resume=True).metrics_["train_seconds"] == seconds

    Path("walks.txt").write_text("a b c d\n" + "a c b d\n" * 5000)
    with pytest.raises(hin.BadInputError, match="file in path"):
        hin.CorpusSkipGram(**settings).fit(None, hin.Checkpoints("checkpoint", resume=True))
    with pytest.raises(hin.BadInputError, match="nothing to resume"):
        hin.train(config, resume=True)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("kind", ["model", "graph"])
def test_a_load_that_a_save_overtakes_gets_the_new_contents(kind, moment, config, monkeypatch):
    old, new = (hin.train(config, {"save_dir": f"run{seed}", "seed": seed}) for seed in (0, 1))
    (old if kind == "model" else old.graph_).save("folder")
    pending, read_graph = [new if kind == "model" else new.graph_], store.read_graph

    def overtaken(folder):
        parts = read_graph(folder) if moment == "after" else None
        if pending:
            pending.pop().save("folder")
        return parts or read_graph(folder)

    monkeypatch.setattr(store, "read_graph", overtaken)
    loaded = hin.load("folder")
    if kind == "model":
        assert (loaded.seed, loaded.metrics_) == (1, new.metrics_)
    assert getattr(loaded, "graph_", loaded).digest() == new.graph_.digest()


def test_scoring_during_saves_pairs_a_model_with_its_own_test_edges(config):
    models = [hin.train(config, {"save_dir": f"run{seed}", "seed": seed}) for seed in (0, 1)]
    right = [rescore(f"run{seed}") for seed in (0, 1)]
    assert right[0] != right[1]
    saver = threading.Thread(target=lambda: [model.save("run0") for model in models * 10])
    saver.start()
    try:
        while saver.is_alive():
            assert rescore("run0") in right
    finally:
        saver.join()


def test_an_index_that_a_save_deletes_is_built_again(config, monkeypatch):
    faiss = pytest.importorskip("faiss")
    config["model"] = {"name": "deepwalk", "embed_size": 8}
    model, read_index = hin.train(config, {"save_dir": "run"}), faiss.read_index
    cache = model.run_files_.folder

    def answers():
        return hin.Recommender(model, index="faiss", cache=cache).recommend(k=3)[0].tolist()

    def overtaken(*arguments):
        model.save("run")
        return read_index(*arguments)

    expected = answers()
    monkeypatch.setattr(faiss, "read_index", overtaken)
    assert answers() == expected
    assert hin.load("run").run_files_.folder != cache


def test_resuming_knows_a_finished_run_that_recorded_no_checksum(config):
    model = hin.train(config, {"save_dir": "run"})
    metrics = {key: value for key, value in model.metrics_.items() if key != "inputs_checksum"}
    model.save("run", {"metrics.json": json.dumps(metrics).encode()})
    assert hin.train(config, {"save_dir": "run"}, resume=True).metrics_ == metrics
    with pytest.raises(hin.BadInputError, match="nothing to resume"):
        hin.train(config, {"save_dir": "run", "seed": 1}, resume=True)


def test_a_paddle_checkpoint_of_version_1_is_refused_and_kept():
    checkpoints = hin.Checkpoints("checkpoint", resume=True)
    checkpoints.save({}, [], 1)
    manifest = Path("checkpoint", storage.MANIFEST)
    storage.write_json(manifest, storage.read_json(manifest) | {"version": 1})
    with pytest.raises(hin.BadInputError, match="older pgl_hin"):
        checkpoints.restore({}, [])
    assert manifest.exists()


def test_a_manifest_cannot_name_a_file_outside_its_folder(config):
    hin.train(config, {"save_dir": "run"})
    manifest = Path("run", storage.MANIFEST)
    storage.write_json(manifest, storage.read_json(manifest) | {"files": ["../../buys.csv"]})
    with pytest.raises(hin.DamagedFolderError):
        hin.load("run")


def test_damaged_scores_and_test_edges_are_named_as_damage(tmp_path):
    config = {
        "graph": {"layout": "generated_shop"},
        "model": {"name": "pathsim", "meta_path": "query-item-query"},
        "eval": {"links": {"relation": ["query", "item"], "max_queries": 5}},
        "save_dir": str(tmp_path),
    }
    hin.train(config)
    for name in ("metrics.json", "held_out.arrow"):
        (path,) = tmp_path.glob(f"data-*/{name}")
        path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(hin.DamagedFolderError):
        print(hin.load(tmp_path).metrics_)
    with pytest.raises(hin.DamagedFolderError):
        rescore(tmp_path)


def test_an_updated_graph_cannot_put_a_known_feature_in_another_place(tmp_path, write, capsys):
    rows = "".join(f"{n},{n % 3},{n % 2},{n},{n},c{n % 2}\n" for n in range(12))
    path = str(write("films.csv", "film,actor,a,b,c,label\n" + rows))

    def config(*features):
        graph = {
            "edges": [{"src": "film", "dst": "actor", "path": path}],
            "nodes": {"film": {"path": path, "features": list(features)}},
            "labels": {"film": {"path": path}},
        }
        keys = {"graph": graph, "model": {"name": "path_classifier"}, "save_dir": "run"}
        return write("films.yaml", yaml.safe_dump(keys))

    hin.train(config("a", "b"))
    with pytest.raises(hin.BadInputError, match="Keep that order"):
        apply_run(tmp_path / "run", config("b", "c"))
    apply_run(tmp_path / "run", config("a", "c"))
    assert "column c where it learnt from b" in capsys.readouterr().err
