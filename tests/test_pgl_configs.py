"""The flat configs of Graph4Rec and of PGL's DeepWalk, node2vec and ERNIESage examples."""

import pytest

import pgl_hin as hin
from pgl_hin.config import load_config

SAGE = {
    "etype2files": "u2buy2i:buy.txt",
    "ntype2files": "u:nodes.txt,i:nodes.txt",
    "symmetry": True,
    "meta_path": "u2buy2i-i2buy2u",
    "model_type": "SageModel",
    "sage_layer_type": "GraphSageSumConv",
    "sage_act": "relu",
    "interact_mode": "gatne",
    "sample_num_list": [3, 2],
    "res_alpha": 0.8,
    "slots": [7],
    "neg_num": 4,
    "walk_times": 1,
    "embed_size": 6,
    "epochs": 1,
}
GRAPH4REC = """deepwalk metapath2vec metapath2vec_with_features lightgcn graphsage gat gin gatne
    graphsage_with_features""".split()


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_sage_config_trains_the_model_that_it_describes(write, capsys):
    write("buy.txt", "1\t11\n2\t11\n2\t12\n")
    write("nodes.txt", "u\t1\nu\t2\ni\t11\ts 7:a,8:x\ni\t12\ts 7:b\ni\t13\ts 7:a\ni\t14\ts 8:x\n")
    model = hin.train(SAGE)
    assert (model.layer, model.aggregator, model.activation) == ("sage", "sum", "relu")
    assert (model.combine, model.samples, model.res_alpha) == ("gatne", [3, 2], 0.8)
    assert model.vectors("i").shape == (4, 6)
    reached = dict(zip(model.graph_.ids("i"), model.reached_["i"], strict=True))
    assert reached == {"11": True, "12": True, "13": True, "14": False}
    assert "no effect here: neg_num" in capsys.readouterr().err


def test_a_walk_model_learns_from_its_slots_unless_another_model_is_named():
    walks = SAGE | {"model_type": "WalkBasedModel"}
    model = load_config(walks).model
    assert (model.name, model.num_layers, model.attributes) == ("graphsage", 0, ["slot_7"])
    assert load_config(walks, {"slots": []}).model.name == "metapath2vec"
    assert load_config(walks, {"model.name": "attrhin2vec"}).model.neg_num == 4


def test_deepwalk_and_node2vec_take_a_bundled_graph_or_the_users_own():
    run = load_config({"model_name": "Node2vec", "p": 0.5, "epoch": 3, "dataset": "cora"})
    assert (run.model.name, run.model.p, run.model.walk_times) == ("node2vec", 0.5, 3)
    assert run.graph == {"layout": "pgl_cora"}
    own = {"edges": [{"src": "a", "dst": "a", "path": "/edges.txt"}]}
    assert load_config({"model_name": "Deepwalk", "graph": own}).graph == own


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (SAGE | {"sage_layer_type": None}, "sage_layer_type is missing"),
        (SAGE | {"sage_layer_type": "GATconv"}, "Did you mean 'GATConv'"),
        (SAGE | {"walk_lne": 1, "zzz": 1, "epohcs": 1}, "'walk_len'.*'zzz'.*mean 'epochs'"),
        ({"model": {"name": "netmf", "sed": 1, "zzz": 1}}, "model: .*mean 'seed'.*'zzz'"),
        ({"model_name": "netmf"}, "write model: {name: netmf}"),
        ({"model_name": "Deepwalk", "dataset": "kora"}, "Did you mean 'cora'"),
    ],
)
def test_slips_are_named_all_at_once(config, message):
    with pytest.raises(hin.InputError, match=message):
        load_config(config)


@pytest.fixture
def originals(data):
    if not (folder := data.parent / "cases" / "pgl_configs").is_dir():
        pytest.skip(f"PGL's own configs are not in {folder}")
    return folder


@pytest.mark.parametrize("name", GRAPH4REC)
def test_graph4recs_own_configs_train(name, originals, data, tmp_path, capsys):
    (tmp_path / "toy_data").symlink_to(data / "graph4rec_toy")
    path = originals / f"graph4rec_{name}.yaml"
    shorter = {"save_dir": "run", "epochs": 1, "walk_times": 1, "walk_len": 2}
    if name == "graphsage_with_features":
        with pytest.raises(hin.InputError, match="sage_layer_type is missing"):
            hin.train(path, shorter)
        shorter["sage_layer_type"] = "GraphSageMeanConv"
    model = hin.train(path, shorter)
    assert model.vectors("u").shape[1] == 64
    assert model.reached_["u"].mean() > 0.9
    assert name == "deepwalk" or "u2buy2t as u2buy2i" in capsys.readouterr().err


def test_pgls_other_configs_are_understood(originals, data, tmp_path):
    for name in ("deepwalk", "node2vec", "metapath2vec"):
        assert load_config(originals / f"example_{name}.yaml").model.name == name
    (tmp_path / "example_data").symlink_to(data / "nlpcc2016_dbqa_sample")
    run = load_config(originals / "erniesage_link_predict.yaml")
    assert (run.model.backbone_lr, run.model.warmup, run.model.epochs) == (5e-5, 0.1, 30)
    assert run.save_dir == tmp_path / "output" / "erniesagev1"
