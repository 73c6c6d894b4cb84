"""A server follows its run folder, and no request notices."""

import gc
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import served
from fastapi.testclient import TestClient
from served import running, wait_until

import pgl_hin as hin
from pgl_hin.serving.http.app import create_app

REQUEST = {"for": "u0", "k": 5}


@pytest.fixture(scope="module")
def models():
    return served.vectors(0), served.vectors(1)


def expected(model):
    return hin.Recommender(model).recommend(["u0"], 5).ids[0].tolist()


def answer(client):
    return [item["id"] for item in client.post("recommend", json=REQUEST).json()["items"]]


def save_over(model, folder):
    model.save(folder)


def rename_in(model, folder):
    model.save(new := folder.with_name("new"))
    if folder.exists():
        folder.rename(old := folder.with_name("old"))
        shutil.rmtree(old)
    new.rename(folder)


def link_to(model, folder):
    model.save(target := folder.with_name(f"run{len(list(folder.parent.iterdir()))}"))
    (link := folder.with_name("link")).symlink_to(target)
    link.replace(folder)


@pytest.mark.parametrize("replace", [save_over, rename_in, link_to])
def test_replacements_under_load_drop_no_request(replace, models, tmp_path):
    replace(models[0], folder := tmp_path / "run")
    lists, done = list(map(expected, models)), threading.Event()
    assert lists[0] != lists[1]

    def keep_asking(address):
        with httpx.Client(base_url=address) as client:
            while not done.is_set():
                assert answer(client) in lists

    app = create_app(folder, reload_seconds=0.01)
    with running(app) as address, httpx.Client(base_url=address) as client:
        with ThreadPoolExecutor(2) as pool:
            askers = [pool.submit(keep_asking, address) for _ in range(2)]
            try:
                for which in (1, 0):
                    replace(models[which], folder)
                    wait_until(lambda which=which: answer(client) == lists[which])
            finally:
                done.set()
        for asker in askers:
            asker.result()


def cut_short(folder):
    for path in folder.glob("data-*/*.npy"):
        path.write_bytes(b"")


def fill_with_nan(folder):
    [path] = folder.glob("data-*/embeddings_0.npy")
    np.save(path, np.load(path) * np.nan)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (cut_short, "is damaged"),
        (fill_with_nan, "not all numbers"),
        (lambda folder: (folder / "pgl_hin.json").write_text("{"), "is damaged"),
        (shutil.rmtree, "has no pgl_hin.json"),
    ],
)
def test_a_damaged_folder_is_reported_and_the_old_model_goes_on(
    damage, cause, models, tmp_path, capsys
):
    models[0].save(folder := tmp_path / "run")
    app = create_app(folder, reload_seconds=1000)
    with TestClient(app, "http://localhost") as client:
        models[1].save(folder)
        damage(folder)
        app.state.live.refresh()
        logged = capsys.readouterr().err
        assert cause in logged
        assert str(folder) in logged
        assert answer(client) == expected(models[0])
        assert client.get("health").json()["status"] == "stale"
        assert str(tmp_path) not in client.get("health").text
        assert "pgl_hin_stale 1.0" in client.get("metrics").text
        rename_in(models[1], folder)
        app.state.live.refresh()
        assert answer(client) == expected(models[1])
        assert client.get("health").json()["status"] == "ok"


def test_files_that_are_overwritten_in_place_do_not_reach_the_model(models, tmp_path):
    models[0].save(tmp_path)
    with TestClient(create_app(tmp_path), "http://localhost") as client:
        for path in tmp_path.glob("data-*/*.npy"):
            with path.open("r+b") as file:
                file.write(bytes(path.stat().st_size))
        assert answer(client) == expected(models[0])


def test_a_folder_that_is_still_being_copied_is_tried_again(models, tmp_path):
    models[0].save(folder := tmp_path / "run")
    models[1].save(source := tmp_path / "source")
    with TestClient(create_app(folder, reload_seconds=0.01), "http://localhost") as client:
        shutil.copy(source / "pgl_hin.json", folder)
        wait_until(lambda: client.get("health").json()["status"] == "stale")
        [data] = source.glob("data-*")
        shutil.copytree(data, folder / data.name)
        wait_until(lambda: answer(client) == expected(models[1]))


def test_the_old_model_is_freed_and_no_copy_is_left(models, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    models[0].save(folder := tmp_path / "run")
    app = create_app(folder, reload_seconds=1000)
    live = app.state.live
    with TestClient(app, "http://localhost") as client:
        for path in ("run", "map", "nodes", "node?type=user&id=nobody"):
            client.get(path)
        for route in ("recommend", "similar", "explain"):
            for user in ("u0", "nobody"):
                client.post(route, json={"for": user, "strict": True})
        old = weakref.ref(live.current.service.model.embeddings_["item"])
        models[1].save(folder)
        gc.disable()
        try:
            live.refresh()
            live.refresh()
            assert old() is None
        finally:
            gc.enable()
    assert not list(temporary.iterdir())
