"""Models from outside the package, and run folders of an older format."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT

import pgl_hin as hin
from pgl_hin.base import registry
from pgl_hin.core import storage

PLUGIN = """
import numpy as np
import pgl_hin as hin


@hin.settings
class Angles(hin.Embedding):
    name = "angles"
    step: float = 1.0

    def fit(self, graph, checkpoints=None):
        self.graph_ = graph.copy()
        angles = {t: self.step * np.arange(graph.num_nodes(t)) for t in graph.node_types}
        self.embeddings_ = {t: np.float32([np.cos(a), np.sin(a)]).T for t, a in angles.items()}
        self.reached_ = {t: np.ones(len(a), bool) for t, a in angles.items()}
        return self
"""


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture
def install(write, tmp_path, monkeypatch):
    """Lay out a package as pip does."""

    def install(package, entry_point, source=PLUGIN):
        info = f"site/{package}-1.0.dist-info"
        write(f"site/{package}.py", source)
        write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        write(f"{info}/entry_points.txt", f"[pgl_hin.models]\n{entry_point}\n")
        monkeypatch.syspath_prepend(tmp_path / "site")

    return install


def test_the_built_in_models_are_the_public_ones():
    public = [getattr(hin, name) for name in hin.__all__ if name[0].isupper()]
    named = {k.name: k for k in public if issubclass(k, hin.Model) and hasattr(k, "name")}
    assert registry.built_in_models() == named


def test_an_installed_model_trains_from_yaml_and_answers(install, write, tmp_path):
    install("outside", "angles = outside:Angles")
    write("edges.csv", "user,item\n" + "".join(f"u{n},i{n}\n" for n in range(8)))
    write(
        "c.yaml",
        "graph: {edges: [{src: user, dst: item, path: edges.csv}]}\n"
        f"model: {{name: angles, step: {np.pi / 2}}}\nsave_dir: run\n",
    )

    def command(*arguments):
        path = os.pathsep.join([str(tmp_path / "site"), str(ROOT)])
        return subprocess.check_output(
            [sys.executable, "-m", "pgl_hin", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path},
            text=True,
        )

    assert "Trained angles" in command("train", "-c", "c.yaml")
    answer = command("infer", "-m", "run", "--for", "item:i1", "-k", "1", "--format", "jsonl")
    assert "i5" in json.loads(answer).values()  # four quarter turns further


def test_a_registered_model_trains_and_loads(tmp_path):
    @hin.register
    class Mine(hin.PathSim):
        name = "mine"

    model = {"name": "mine", "meta_path": "conf-paper-author-paper-conf"}
    hin.train({"graph": {"layout": "generated_academic"}, "model": model, "save_dir": tmp_path})
    assert type(hin.load(tmp_path)) is Mine
    registry._registered.clear()
    with pytest.raises(hin.BadInputError, match=r"'mine', which is unknown.*register"):
        hin.load(tmp_path)


def test_a_name_belongs_to_one_class():
    for _ in range(2):  # as when a notebook's cell runs again
        newest = hin.register(type("Mine", (hin.PathSim,), {"name": "mine"}))
    assert registry.model_class("Mine", "") is newest
    for members, problem in (({"name": "mine"}, "taken"), ({}, "taken"), ({"name": "A"}, "lower")):
        with pytest.raises(hin.BadInputError, match=problem):
            hin.register(type("Other", (hin.PathSim,), members))
    with pytest.raises(hin.BadInputError, match="not a model class"):
        hin.register(dict)


def test_a_faulty_package_is_named_and_harms_no_other_model(install):
    install("broken", "broken = broken:Angles", "import a_module_that_is_missing")
    install("misnamed", "other = misnamed:Angles\ndeepwalk = misnamed:Angles")
    assert registry.model_class("deepwalk", "") is hin.DeepWalk
    for name, problem in (
        ("broken", "a_module_that_is_missing"),
        ("other", "names agree"),
        ("brokn", "Did you mean 'broken'"),
    ):
        with pytest.raises(hin.BadInputError, match=problem):
            registry.model_class(name, "model.name")


@pytest.mark.parametrize("name", ["bystander", "bystander:Angles", "bystander.Angles"])
def test_a_run_folder_cannot_choose_an_import(name, install, academic, tmp_path):
    install("bystander", "angles = bystander:Angles")
    hin.PathSim("author-paper-author").fit(academic).save(tmp_path / "run")
    (path,) = tmp_path.glob("run/data-*/model.json")
    storage.write_json(path, storage.read_json(path) | {"name": name})
    with pytest.raises(hin.BadInputError, match="unknown here"):
        hin.load(tmp_path / "run")
    assert "bystander" not in sys.modules


def test_only_an_older_folder_is_migrated(academic, tmp_path):
    @hin.settings
    class Newer(hin.PathSim):
        saved_tables = (*hin.PathSim.saved_tables, "sizes_")
        damping: float = 0.5

        @classmethod
        def _migrate(cls, stored):
            stored.settings["damping"] = 0.0
            stored.results["sizes_"] = np.array([stored.graph.num_nodes("author")])

    hin.PathSim("author-paper-author").fit(academic).save(tmp_path)
    with pytest.raises(hin.DamagedFolderError):
        Newer.load(tmp_path)
    manifest = Path(tmp_path, storage.MANIFEST)
    storage.write_json(manifest, storage.read_json(manifest) | {"version": 1})
    Newer.load(tmp_path).save(tmp_path)
    model = Newer.load(tmp_path)
    assert (model.damping, model.sizes_.tolist()) == (0.0, [200])
