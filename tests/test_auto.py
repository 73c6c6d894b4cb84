"""Auto: its choice, its budget, what it may read, and the blends."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgl_hin as hin
from pgl_hin.base.labeller import TEST
from pgl_hin.base.scores import Factors
from pgl_hin.cli import main
from pgl_hin.core import deadline
from pgl_hin.evaluation.marks import Marks
from pgl_hin.graph.nodes import Categories
from pgl_hin.models.auto import candidates
from pgl_hin.models.auto.candidates import Candidate
from pgl_hin.models.auto.ranker_blend import on_common_scale
from pgl_hin.models.graph_filter import validation
from pgl_hin.models.graph_filter.weights import Objective

PAIR = ("user", "item")
USERS, ITEMS, GROUPS = 400, 64, 8
CHEAP = ["path_classifier", "gnetmine"]


@pytest.fixture
def shop():
    """Each user has four of the eight items of their own group."""
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(USERS), 4)
    picks = np.concatenate([random.permutation(ITEMS // GROUPS)[:4] for _ in range(USERS)])
    edges = {PAIR: (users, picks * GROUPS + users % GROUPS)}
    return hin.HeteroGraph.from_edges(edges, nodes={"user": range(USERS), "item": range(ITEMS)})


@pytest.fixture
def race(monkeypatch):
    """Enters models that know some bits of each node's group, and that take time on a fake clock.

    An entrant is `name: (bits, estimated seconds, true seconds)`. Returns the log of their fits.
    """
    clock, fits = [0.0], []
    monkeypatch.setattr("pgl_hin.base.registry._registered", {})
    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def entrant(title, bits, seconds):
        class Knowing(hin.Ranker):
            name = title

            def fit(self, graph, checkpoints=None):
                graph = self._begin(graph)
                fits.append((title, graph.num_edges()))
                for _ in range(seconds):
                    clock[0] += 1
                    deadline.current_deadline().check()
                if bits is None:
                    raise hin.BadInputError("It cannot.")
                self.reached_ = {t: np.ones(graph.num_nodes(t), bool) for t in PAIR}
                return self

            def similarity_scores(self, src, dst):
                def vectors(count):
                    return np.eye(GROUPS, dtype=np.float32)[np.arange(count) & bits]

                users, items = (vectors(self.graph_.num_nodes(t)) for t in (src, dst))
                return Factors(users.__getitem__, items, self.reached_[dst])

        hin.register(Knowing)

    def enter(**entrants):
        for title, (bits, _, seconds) in entrants.items():
            entrant(title, bits, seconds)
        table = [Candidate(title, estimate) for title, (_, estimate, _) in entrants.items()]
        monkeypatch.setattr(candidates, "for_links", lambda *_: table)
        return fits

    enter.clock = clock
    return enter


def notes(model):
    return {row["name"]: row["note"] for row in model.leaderboard_}


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=2, max_size=30))
def test_the_noise_of_a_mean_is_two_standard_errors_of_the_paired_differences(pairs):
    first, second = np.array(pairs, float).T
    ours, theirs = (Marks.of(lambda k, x=x: {"m": x[k].mean()}, len(x)) for x in (first, second))
    expected = 2 * (first - second).std(ddof=1) / len(pairs) ** 0.5
    assert ours.noise(theirs) == pytest.approx(expected, abs=1e-7)


class TestChoice:
    def test_the_cheapest_goes_first_and_a_clear_lead_wins(self, shop, race):
        fits = race(trusted=(1, 5, 0), better=(7, 1, 0), broken=(None, 3, 0))
        model = hin.Auto(blend=False).fit(shop)
        assert [name for name, _ in fits] == ["better", "broken", "trusted", "better"]
        assert [edges for _, edges in fits] == [1440] * 3 + [1600]
        assert (model.name, notes(model)["broken"]) == ("better", "failed: It cannot.")
        assert {"popularity", "adamic_adar"} <= notes(model).keys()

    def test_a_lead_within_the_noise_goes_to_the_trusted_model(self, shop, race):
        race(first=(1, 1, 0), second=(2, 1, 0))
        rows = {row["name"]: row for row in hin.Auto(blend=False).fit(shop).leaderboard_}
        assert rows["first"]["score"] != rows["second"]["score"]
        assert rows["first"]["chosen"]
        race(second=(2, 1, 0), first=(1, 1, 0))
        assert hin.Auto(blend=False).fit(shop).name == "second"

    def test_models_that_know_different_things_are_blended(self, shop, race, tmp_path):
        race(low=(3, 1, 0), high=(6, 1, 0))
        (auto := hin.Auto(links={"k": 4})).fit(shop)
        auto.save(tmp_path)
        loaded = hin.load(tmp_path)
        assert (loaded.name, loaded.leaderboard_) == ("ranker_blend", auto.leaderboard_)
        for model in (auto, loaded, loaded.applied_to(shop)):
            ids, _ = hin.Recommender(model).recommend(k=4)
            assert (ids.astype(int) % GROUPS == np.arange(USERS)[:, None] % GROUPS).all()

    def test_the_last_line_says_if_nothing_beats_a_baseline(self, shop, race, tmp_path, capsys):
        race(blind=(0, 1, 0))
        shop.save(tmp_path / "graph")
        config = {"graph": {"layout": "saved", "path": "graph"}, "model": {"name": "auto"}}
        config |= {"eval": {"links": {"relation": PAIR, "per_node": 1}}, "save_dir": "run"}
        (tmp_path / "c.yaml").write_text(json.dumps(config))
        assert main(["train", "-c", f"{tmp_path}/c.yaml"]) == 0
        out, err = capsys.readouterr()
        assert out.splitlines()[-1].startswith("Nothing beats the baseline")
        assert "400 queries" in err
        assert "popularity" in err
        assert main(["eval", "-m", f"{tmp_path}/run"]) == 0
        assert main(["train", "-c", f"{tmp_path}/run/config.yaml", "-r"]) == 0
        assert "already holds the finished run" in capsys.readouterr().out


class TestBudget:
    def test_a_model_is_not_started_unless_its_refit_fits_too(self, shop, race):
        fits = race(quick=(1, 1, 1), slow=(7, 60, 60))
        model = hin.Auto(time_budget=100).fit(shop)
        assert [name for name, _ in fits] == ["quick", "quick"]
        assert "time budget" in notes(model)["slow"]

    def test_one_fit_of_the_trusted_model_comes_before_a_trial_of_a_cheap_one(self, shop, race):
        fits = race(trusted=(7, 60, 60), quick=(1, 1, 1))
        hin.Auto(time_budget=100).fit(shop)
        assert fits == [("trusted", 1600)]

    def test_cheap_models_do_not_crowd_out_the_trusted_one(self, shop, race):
        race(trusted=(7, 40, 40), filler=(1, 15, 15), tiny=(1, 1, 1))
        model = hin.Auto(time_budget=100).fit(shop)
        assert model.name == "trusted"
        assert race.clock[0] <= 100
        assert [name for name, note in notes(model).items() if note] == ["filler"]

    def test_a_training_that_runs_over_its_estimate_is_stopped(self, shop, race):
        race(endless=(7, 2, 10_000), quick=(1, 1, 1))
        model = hin.Auto(time_budget=100).fit(shop)
        assert notes(model)["endless"].startswith("stopped")
        assert race.clock[0] <= 100

    def test_without_time_to_compare_one_model_is_trained_once(self, shop, race):
        fits = race(slow=(7, 500, 500), middling=(3, 60, 60))
        model = hin.Auto(time_budget=100).fit(shop)
        assert fits == [("middling", 1600)]
        assert "too little time" in model.metrics_["verdict"]


class TestLabels:
    def test_test_labels_change_nothing(self, academic):
        parts = np.array(["train", "train", "test"])[np.arange(200) % 3]
        academic.set_attribute("author", range(200), parts, "split")
        auto = hin.Auto(node_type="author", models=CHEAP, threads=1)
        honest = auto.fit(academic)
        nodes, rows = academic.nodes["author"], academic.rows("author", range(200))
        values = np.array([own[0] for own in nodes.labels.to_lists()], object)
        values[rows[parts == "test"]] = "lie"
        academic.nodes["author"] = replace(
            nodes, labels=Categories.from_pairs(np.arange(200), values, 200)
        )
        misled = auto.fit(academic)
        assert [r["score"] for r in misled.leaderboard_] == [
            r["score"] for r in honest.leaderboard_
        ]
        assert np.array_equal(misled.probabilities_["author"], honest.probabilities_["author"])

    def test_the_drawn_test_nodes_are_erased_for_the_trials(self, academic, monkeypatch):
        fit, graphs = hin.PathClassifier.fit, []
        monkeypatch.setattr(
            hin.PathClassifier, "fit", lambda self, g, *rest: graphs.append(g) or fit(self, g)
        )
        auto = hin.Auto(node_type="author", models="path_classifier", test_ratio=0.3)
        tested = auto.fit(academic).roles_["author"] == TEST
        assert tested.sum() == 60
        assert not graphs[0].labels("author").known[tested].any()
        assert hin.evaluate(auto, baselines=False)["author"]["micro_f1"] > 0.8

    def test_a_few_labels_are_too_few_to_compare_on(self, shop):
        model = hin.Auto().fit(shop, labels={"user": {0: "even", 1: "odd"}})
        assert model.labels_["user"][[8, 9]].tolist() == ["even", "odd"]
        assert "too little data" in model.metrics_["verdict"]

    def test_a_blend_is_the_weighted_mean_and_is_stored_whole(self, academic, tmp_path):
        keys = {"node_type": "author", "test_ratio": 0.5}
        blend = hin.ClassifierBlend([{"name": name} for name in CHEAP], weights=[3, 1], **keys)
        blend.fit(academic).save(tmp_path)
        first, second = (kind(**keys).fit(academic) for kind in (hin.PathClassifier, hin.GNetMine))
        assert np.array_equal(blend.roles_["author"], second.roles_["author"])
        expected = 0.75 * first.probabilities_["author"] + 0.25 * second.probabilities_["author"]
        reached = second.probabilities_["author"].any(axis=1)
        for model in (hin.load(tmp_path), hin.load(tmp_path).applied_to(academic)):
            found = model.probabilities_["author"]
            np.testing.assert_allclose(found[reached], expected[reached], atol=1e-4)
            np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-4)


def test_a_filter_is_tuned_only_once(shop, monkeypatch):
    monkeypatch.setattr("pgl_hin.models.graph_filter.choosing._LEAST_EDGES_TO_TUNE", 10**6)
    choose, tuned_on = hin.GraphFilter._choose, []

    def counted(self, routes):
        tuned_on.append(routes.graph.num_edges())
        return choose(self, routes)

    monkeypatch.setattr(hin.GraphFilter, "_choose", counted)
    model = hin.Auto(models="graph_filter").fit(shop)
    assert tuned_on == [model.graph_.num_edges()] == [1600]


@pytest.mark.parametrize("budget", [1, 8, 45])
def test_a_filter_tunes_for_as_long_as_the_budget_lets_it(shop, budget, monkeypatch):
    """Each fit of weights takes a second, and the whole tuning more than ten."""
    clock, start = [0.0], Objective.start
    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(validation, "_MOST_FOLDS", 1)
    monkeypatch.setattr(
        Objective, "start", lambda *given: clock.append(clock.pop() + 1) or start(*given)
    )
    model = hin.Auto(models=["graph_filter", "pathsim"], time_budget=budget).fit(shop)
    assert model.name == "graph_filter"
    assert min(budget / 4, 5) <= clock[0] <= budget
    assert ("cut short" in notes(model)["graph_filter"]) == (budget < 45)
    ids, _ = hin.Recommender(model).recommend(k=2)
    assert (ids.astype(int) % GROUPS == np.arange(USERS)[:, None] % GROUPS).mean() > 0.9


@pytest.mark.parametrize("kind", [hin.DeepWalk, hin.GraphSage])
def test_a_deadline_stops_a_long_training(shop, kind):
    with pytest.raises(deadline.OutOfTimeError), deadline.Deadline(deadline.now()).applied():
        kind(verbose=False).fit(shop)


def test_a_long_training_is_tried_in_a_folder_that_holds_other_files(shop, write, monkeypatch):
    monkeypatch.chdir(write("notes.txt", "mine").parent)
    options = {"metapath2vec": {"embed_size": 8}}
    model = hin.Auto(PAIR, models="metapath2vec", options=options).fit(shop)
    assert next(row["score"] for row in model.leaderboard_ if row["chosen"]) > 0


def test_the_real_recommenders_find_the_groups(shop, tmp_path):
    shop.add_nodes("tag", ["unused"])
    training, test = hin.hold_out(shop, PAIR, per_node=1)
    untuned = {"paths": [{"source": "user2item", "step": "co-occurrence user2item"}]}
    auto = hin.Auto(PAIR, models=["graph_filter", "pathsim"], options={"graph_filter": untuned})
    auto.fit(training).save(tmp_path)
    assert hin.evaluate_links(auto, test, 5, baselines=False)["scores"]["model"]["recall"] > 0.9
    assert main(["infer", "-m", str(tmp_path), "--recommend", "item", "--for", "user:3"]) == 0


@given(st.lists(st.integers(-50, 50), min_size=1, max_size=20), st.integers(1, 20))
def test_the_common_scale_keeps_the_order_and_ignores_the_unit(values, count):
    scores = np.array([sorted(values, reverse=True)], np.float32)
    scaled = on_common_scale(scores.copy(), scores[:, :count])
    assert np.array_equal(np.sign(np.diff(scaled)), np.sign(np.diff(scores)))
    if len(set(scores[0, :count])) > 1:
        other = scores * 1024 + 512
        np.testing.assert_allclose(on_common_scale(other.copy(), other[:, :count]), scaled, 0, 1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"models": "pathsin"}, "Did you mean 'pathsim'"),
        ({"options": {"pathsim": {"peer": 3}}}, "options.pathsim.*Did you mean 'peers'"),
        ({"links": {"test": "test.tsv"}}, "Leave out test"),
        ({"relation": PAIR, "node_type": "user"}, "one job"),
        ({"node_type": "user"}, "needs labels"),
    ],
)
def test_mistakes_are_named(shop, keys, message):
    with pytest.raises(ValueError, match=message):
        hin.Auto(**keys).fit(shop)


@pytest.mark.parametrize("kind", [hin.PathSim, hin.MetaPath2Vec])
def test_meta_path_auto_takes_two_paths_that_each_know_half_the_class(kind, tmp_path):
    nodes = np.arange(400)
    edges = {("n", "low"): (nodes, nodes % 2), ("n", "high"): (nodes, nodes // 2 % 2)}
    graph = hin.HeteroGraph.from_edges(edges)
    graph.set_labels("n", nodes, nodes % 4)
    small = {"embed_size": 4, "walk_times": 1, "walk_len": 5} if kind is hin.MetaPath2Vec else {}
    model = kind("auto", **small).fit(graph)
    model.save(tmp_path)
    loaded = hin.load(tmp_path)
    assert set(loaded.chosen_path()) == {"n-low-n", "n-high-n"}
    assert np.array_equal(loaded.most_similar(nodes)[1], model.most_similar(nodes)[1])
    if kind is hin.PathSim:
        assert (loaded.most_similar(nodes)[0].astype(int) % 4 == nodes[:, None] % 4).all()
