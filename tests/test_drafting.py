"""`init FILE...` drafts a config from ordinary tables, and a sweep ranges over models."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import yaml
from conftest import edge_weights

from pgl_hin.cli import main
from pgl_hin.config import load_config
from pgl_hin.pipeline import experiment

USERS, ITEMS = np.repeat(np.arange(20), 3), np.arange(60) * 7 % 30
ROWS = list(zip(USERS, ITEMS, range(60), strict=True))


@pytest.fixture
def draft(write, tmp_path, monkeypatch, capsys):
    """Runs init on files given as lines. Returns what it said, the config and its whole graph."""
    monkeypatch.chdir(tmp_path)

    def draft(files, *options, status=0):
        for name, lines in files.items():
            if lines is not None:
                write(name, "\n".join(lines) + "\n")
        assert main(["init", *files, *options]) == status
        said = "".join(capsys.readouterr())
        if status:
            return said
        graph = experiment.graph_of(load_config("config.yaml"), verbose=False)
        return said, yaml.safe_load((tmp_path / "config.yaml").read_text("utf-8")), graph

    return draft


def test_ratings_with_a_catalogue_train_as_drafted(draft):
    ratings = [f"{n},{u},{i},{1 + n % 5},2024-03-{1 + n // 2:02d},web" for u, i, n in ROWS]
    items = [
        f"{i},Red mug {i},{'ab'[i % 2]}|{'cde'[i % 3]},{i / 4 if i else 'NA'},s{i % 4},http://x/{i}"
        for i in range(30)
    ]
    said, config, graph = draft(
        {
            "ratings.csv": ["review_id,userId,product_id,stars,date,channel", *ratings],
            "products.csv": ["id,title,tags,price,seller_id,url", *items],
        }
    )
    expected = {(str(u), str(i)): 1 + n % 5 for u, i, n in ROWS}
    assert edge_weights(graph, ("user", "product")) == expected
    assert config["eval"]["links"] == {"relation": ["user", "product"], "split": "time"}
    assert graph.num_edges(("product", "seller")) == 30
    assert sorted(graph.attributes("product")["tags"].values) == [*"abcde"]
    assert np.isnan(graph.features("product")).sum() == 1
    left_out = [line.split()[0] for line in said.splitlines() if "left out" in line]
    assert left_out == ["review_id", "channel", "url"]
    assert main(["train", "-c", "config.yaml", "-o", "model.models=pathsim"]) == 0


def test_an_event_log_predicts_the_purchases(draft):
    events = [f"u{u}\tp{i}\t{['view', 'view', 'buy'][n % 3]}\t{n}" for u, i, n in ROWS]
    _, config, graph = draft({"log.tsv": ["visitor\tsku\tevent_type\tsession_id", *events]})
    assert config["model"]["relation"] == ["visitor", "buy", "sku"]
    assert graph.num_edges(("visitor", "view", "sku")) == 40


def test_impressions_without_a_click_are_no_edges(draft):
    rows = [f"{i}.0,{u},{n % 2}" for u, i, n in ROWS]
    _, _, graph = draft({"shown.csv": ["item_id,user_id,clicked", *rows]})
    assert set(edge_weights(graph, ("user", "item"))) == {
        (f"{u}", f"{i}") for u, i, _ in ROWS[1::2]
    }


def test_a_test_table_never_joins_the_training_edges(draft):
    lines = [f"{u} {100 + i}" for u, i, _ in ROWS]
    tested = lines[1:30:3]
    trained = [line for line in lines if line not in tested]
    said, config, graph = draft({"train.txt": trained, "test.txt": tested})
    assert (graph.num_edges(), config["eval"]["links"]["test"]["path"]) == (50, "test.txt")
    assert "a guess" in said


def test_labels_make_it_a_classification(draft):
    cites = [f"p{u},p{i}" for u, i, _ in ROWS]
    labels = [f"p{i},{'ab'[i % 2]}" for i in range(32)]
    _, config, graph = draft({"c.csv": ["citing,cited", *cites], "l.csv": ["paper,class", *labels]})
    assert config["model"] == {"name": "auto", "node_type": "node"}
    assert graph.labels("node").known.sum() == 32
    assert main(["train", "-c", "config.yaml", "-o", "model.models=gnetmine"]) == 0


def test_a_column_can_be_named_as_the_labels_in_another_encoding(draft, write):
    write(
        "items.csv",
        "\n".join(["item,类别", *(f"{i},{'甲乙'[i % 2]}" for i in range(30))]).encode("gbk"),
    )
    pyarrow.parquet.write_table(pa.table({"user": USERS, "item": ITEMS}), "clicks.parquet")
    files = {"clicks.parquet": None, "items.csv": None}
    assert "-o items.csv.KEY=VALUE" in draft(files, status=1)
    _, _, graph = draft(files, "-o", "items.csv.encoding=gbk", "items.csv.label=类别")
    assert sorted(graph.labels("item").values) == ["乙", "甲"]


def test_doubtful_dates_are_left_out_aloud_and_cells_stay_comments(draft):
    rows = [f'{u},{i},0{1 + n % 9}/0{1 + n % 7}/2024,"x\nseed: 7"' for u, i, n in ROWS]
    said, config, _ = draft({"c.csv": ["user,item,date,note", *rows]})
    assert "Set time_format" in said
    assert "time" not in config["graph"]["edges"][0]
    assert "seed" not in config


def test_nothing_is_overwritten_and_a_mistyped_table_is_no_folder(draft, tmp_path):
    assert "No file at clicks.csv" in draft({"clicks.csv": None}, status=1)
    assert "No table links" in draft({"i.csv": ["id,colour", "1,red", "2,red"]}, status=1)
    (tmp_path / "config.yaml").write_text("mine")
    assert "exists already" in draft({"c.csv": ["user,item", "a,b"]}, status=1)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_sweep_gives_each_model_only_its_own_keys(academic, tmp_path, capsys):
    academic.save(tmp_path / "graph")
    config = {"graph": {"layout": "saved", "path": "graph"}, "save_dir": "run"}
    config["model"] = {"name": "gnetmine", "node_type": "author", "balance": False}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    sweep = ["sweep", "-c", f"{tmp_path}/c.yaml", "--grid", "model.name=gnetmine,path_classifier"]
    assert main([*sweep, "model.alpha=0.1,0.5"]) == 0
    assert "path_classifier has no balance, alpha" in capsys.readouterr().err
    lines = (tmp_path / "run/sweep/results.tsv").read_text().splitlines()[1:]
    runs = [line.split("\t")[:2] for line in lines]
    assert runs == [["gnetmine", "0.1"], ["gnetmine", "0.5"], ["path_classifier", ""]]
    assert main([*sweep, "model.alpa=0.1"]) == 1
    assert "Did you mean 'alpha'" in capsys.readouterr().err
