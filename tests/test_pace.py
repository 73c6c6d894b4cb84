import numpy as np
import pytest

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.models.skipgram.job import Job

RING = hin.HeteroGraph.from_edges({("n", "n"): (np.arange(100), (np.arange(100) + 1) % 100)})


@pytest.mark.parametrize(
    ("keywords", "rate"),
    [
        ({}, 0.025),  # These 20 walks per node make the 200,000 tokens that are enough.
        ({"walk_times": 5}, 0.025),
        ({"walk_times": 25}, 0.02),
        ({"walk_times": 200}, 0.0125),
        ({"walk_times": 10, "epochs": 4}, 0.0125),
        ({"walk_times": 40, "win_size": 3}, 0.025),
        ({"walk_times": 2000, "walk_len": 2}, 0.025),
        ({"walk_times": 40, "subsample": 0.0001}, 0.025),
        ({"walk_times": 40, "hierarchical_softmax": True}, 0.025),
        ({"walk_times": 40, "lr": 0.025}, 0.025),
    ],
)
def test_only_a_run_with_pairs_to_spare_takes_smaller_steps(keywords, rate):
    job = hin.DeepWalk(embed_size=16, verbose=False, **keywords)._new_job(RING)
    assert job.lr == pytest.approx(rate)
    assert abs(job.tables[0].inputs).max() == pytest.approx(rate / 0.025 / 8, rel=0.02)


@pytest.mark.parametrize("first_rate", [None, 0.025])
def test_a_resumed_run_keeps_the_rate_that_it_began_with(first_rate, tmp_path, monkeypatch):
    """A checkpoint of format 1 has the rate 0.025 where the user gave none."""
    keywords = {"embed_size": 8, "walk_times": 40, "threads": 1, "verbose": False}
    unbroken = hin.DeepWalk(lr=first_rate, **keywords).fit(RING).embeddings_["n"]
    walks = Job.walks

    def interrupted(job, numbers):
        if numbers.start > job.total // 2:
            raise KeyboardInterrupt
        return walks(job, numbers)

    with monkeypatch.context() as patch:
        patch.setattr(Job, "walks", interrupted)
        patch.setattr("pgl_hin.base.checkpoints._WORK_PER_WRITE", 0)
        with pytest.raises(KeyboardInterrupt):
            hin.DeepWalk(lr=first_rate, **keywords).fit(RING, hin.Checkpoints(tmp_path, every=0))
    resumed = hin.DeepWalk(**keywords).fit(RING, hin.Checkpoints(tmp_path, resume=True))
    np.testing.assert_array_equal(resumed.embeddings_["n"], unbroken)


def test_a_finished_run_with_the_former_defaults_is_not_trained_again(tmp_path, capsys):
    (tmp_path / "edges.csv").write_text("1,2\n2,3\n3,1\n")
    (config := tmp_path / "run.yaml").write_text(
        "graph: {edges: [{src: n, dst: n, path: edges.csv}]}\n"
        "model: {name: deepwalk, embed_size: 8, walk_times: 2}\n"
        "save_dir: run\n"
    )
    train = ["train", "-c", str(config)]
    assert main([*train, "-o", "model.lr=0.025", "model.epochs=1"]) == 0
    (metrics,) = tmp_path.glob("run/data-*/metrics.json")
    metrics.write_text(metrics.read_text().replace("inputs_checksum", "absent_from_format_1"))
    assert main([*train, "-r"]) == 0
    assert metrics.exists()
    assert main([*train, "-r", "-o", "model.lr=0.01"]) != 0
    assert "nothing to resume" in capsys.readouterr().err


def test_auto_tries_skip_gram_in_a_folder_that_holds_other_files(tmp_path, monkeypatch):
    (tmp_path / "config.yaml").touch()
    monkeypatch.chdir(tmp_path)
    options = {"deepwalk": {"walk_times": 1, "embed_size": 8}}
    auto = hin.Auto(models=["deepwalk", "personalised_pagerank"], options=options).fit(RING)
    rows = {row["name"]: row for row in auto.leaderboard_}
    assert rows["deepwalk"]["score"] is not None
