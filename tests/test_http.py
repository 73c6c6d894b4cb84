"""The HTTP API gives what Python gives, and refuses bad requests with their cause."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import httpx
import numpy as np
import pytest
import served
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from served import CHINESE, KINDS, TOKEN, running

import pgl_hin as hin
from pgl_hin.cli import main
from pgl_hin.serving.http import schemas
from pgl_hin.serving.http.app import create_app
from pgl_hin.serving.http.batching import Batcher
from pgl_hin.serving.http.gate import LARGEST_BODY
from pgl_hin.serving.http.server import LARGEST_HEAD, listen

ANSWERS = {
    "recommend": schemas.Items,
    "similar": schemas.Items,
    "score": schemas.Scores,
    "explain": schemas.Explanation,
    "labels": schemas.Labels,
}


def ask(client, route, body):
    """The answer must be strict JSON, and have just the fields that OpenAPI promises."""
    response = client.post(route, json=body)
    assert response.status_code == 200, response.text
    answer = json.loads(response.text, parse_constant=pytest.fail)
    assert ANSWERS[route].model_validate(answer, strict=True).model_dump() == answer
    return answer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    served.vectors().save(folder := tmp_path_factory.mktemp("run"))
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with running(create_app(folder)) as address, httpx.Client(base_url=address) as client:
        yield client


@pytest.fixture
def serve(tmp_path):
    def serve(model, **options):
        model.save(tmp_path / "run")
        return TestClient(create_app(tmp_path / "run", **options), "http://localhost")

    return serve


def test_http_has_the_abilities_of_python(client, folder):
    python = hin.Recommender(hin.load(folder))
    filters = {
        "where": {"kind": KINDS[:3], "price": {"min": 3, "max": 70}},
        "exclude": ["i4", "gone"],
        "candidates": [f"i{n}" for n in range(2, 80)],
        "at_most": {"kind": 2},
    }
    history, weights = [CHINESE, "i8", "new"], [1, 5, 1]
    cases = [
        ("recommend", {"for": "u0"}, python.recommend(["u0"], 5, **filters)),
        ("recommend", {"for": "who"}, python.recommend(["who"], 5, **filters)),
        (
            "recommend",
            {"for": "u1", "keep_seen": True},
            python.recommend(["u1"], 5, keep_seen=True, **filters),
        ),
        (
            "recommend",
            {"history": history, "weights": weights},
            python.for_history([history], 5, weights=[weights], **filters),
        ),
        (
            "recommend",
            {"for": "u2", "history": {"buy": ["i3"]}},
            python.for_history([["i3"]], 5, users=["u2"], **filters),
        ),
        (
            "similar",
            {"for": CHINESE, "type": "item"},
            python.most_similar("i0", 5, node_type="item", **filters),
        ),
    ]
    for route, asker, expected in cases:
        assert ask(client, route, asker | filters | {"k": 5}) == {
            "items": expected.items(),
            "fallback": asker.get("for") == "who",
            "skipped": expected.skipped[0],
        }
        assert len(expected.items()) == 5
    explained = ask(client, "explain", {"for": "u0", "item": "i8", "k": 2})
    assert explained == asdict(python.explain("u0", "i8", 2))
    scores = ask(client, "score", {"for": "u0", "items": ["i8", "gone"]})["scores"]
    assert scores == [pytest.approx(explained["score"]), None]


@pytest.mark.parametrize(
    "make",
    [
        lambda: hin.PathSim("user-item-user"),
        lambda: hin.PathSim("item-user-item"),
        lambda: hin.PathRandomWalk("user-item"),
        lambda: hin.Auto(relation=("user", "item"), models=["pathsim"], verbose=False),
    ],
)
def test_models_without_vectors_are_served(make, serve):
    model = make().fit(served.shop())
    with serve(model) as client:
        expected = hin.Recommender(model).recommend(["u0"]).items()
        assert ask(client, "recommend", {"for": "u0"})["items"] == expected
        assert client.get("run").json()["map"] is None
        assert "no map" in client.get("map").json()["detail"]
        assert "gives no labels" in client.post("labels", json={"for": "u0"}).json()["detail"]


@pytest.mark.parametrize("make", [hin.GNetMine, lambda: hin.RankClus("user-item", n_clusters=4)])
def test_labels_and_clusters_are_served(make, serve):
    model = make().fit(served.shop())
    with serve(model) as client:
        answer = ask(client, "labels", {"for": "u5", "type": "user"})
        assert answer["labels"] == [str(model.labels_["user"][5])]
        assert list(answer["probabilities"].values()) == model.probabilities("user")[5].tolist()
        assert client.post("labels", json={"for": "nobody"}).status_code == 404
        assert "ranks nothing" in client.post("recommend", json={"for": "u0"}).json()["detail"]
        color = client.get("run").json()["map"]["colors"][0]["value"]
        assert len(client.get("map", params={"color": color}).json()["groups"]) == 4


def test_the_index_can_serve(serve):
    pytest.importorskip("faiss")
    with serve(model := served.vectors(), index="faiss") as client:
        expected = hin.Recommender(model, index="faiss").recommend(["u0"]).items()
        assert ask(client, "recommend", {"for": "u0"})["items"] == expected


def test_a_request_may_choose_the_relation(serve, academic):
    with serve(hin.NetMF(embed_size=8, verbose=False).fit(academic)) as client:
        assert "['author', 'paper']" in client.post("recommend", json={"for": 7}).json()["detail"]
        for relation in client.get("run").json()["relations"]:
            assert ask(client, "recommend", {"for": 7, "relation": relation})["items"]


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("recommend", "", 422, "Invalid JSON"),
        ("recommend", b'{"for": "\xff"}', 422, "Invalid JSON"),
        ("recommend", '{"for": "\\ud800"}', 422, "Invalid JSON"),
        ("recommend", '{"where": ' + "[" * 100_000, 422, "recursion limit"),
        ("recommend", [], 422, "should be an object"),
        ("recommend", {}, 422, 'Give "for", "history" or "text"'),
        ("recommend", {"for": "u0", "k": 0}, 422, "k: Input should be greater"),
        ("recommend", {"for": "u0", "k": 1001}, 422, "less than or equal to 1000"),
        ("recommend", {"for": "u0", "k": True}, 422, "k: "),
        ("recommend", {"for": "u0", "model": "../other"}, 422, "model: Extra inputs"),
        ("recommend", {"for": "u" * 2001}, 422, "for: String should have at most 2000"),
        ("recommend", {"text": "a" * 10_001}, 422, "at most 10000 characters"),
        ("recommend", {"text": "tea"}, 422, "does not read text"),
        ("recommend", {"history": ["i1"] * 1001}, 422, "history: List should have at most 1000"),
        ("recommend", {"history": [["i1"]]}, 422, "history.0: "),
        ("recommend", {"for": "u0", "exclude": [1] * 10_001}, 422, "at most 10000 items"),
        ("recommend", {"for": "u0", "where": {"kind": [["tea"]]}}, 422, "where.kind.0: "),
        ("recommend", {"for": "u0", "where": {"price": {"below": 3}}}, 422, "'min' or 'max'"),
        ("recommend", '{"for": "u0", "where": {"price": {"max": NaN}}}', 422, "finite"),
        ("recommend", {"for": "u0", "where": {"prise": 1}}, 422, "Did you mean 'price'?"),
        ("recommend", {"for": "u0", "relation": ["user", "shop"]}, 422, "unknown relation"),
        ("recommend", {"for": "who", "strict": True}, 404, "No user has the id or name 'who'"),
        ("similar", {"for": "thing 200", "type": "item"}, 404, "Close matches: 'thing 20'"),
        ("similar", {"for": "u0", "among": "shop"}, 422, "unknown node type"),
        ("score", {"for": ["u0", "u1"], "items": [1, 2, 3]}, 422, "2 users but 3 items"),
        ("explain", {"for": "u0"}, 422, "item: Field required"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_its_cause(client, route, body, status, cause):
    response = client.post(
        route, content=body if isinstance(body, str | bytes) else json.dumps(body)
    )
    assert response.status_code == status
    assert cause in response.json()["detail"]


_WORDS = st.sampled_from(["u0", "i1", "", "user", "item", "buy", "kind", "price", "min", "not"])
_VALUES = st.recursive(
    _WORDS | st.integers(-1, 3) | st.sampled_from([None, True, 0.5, 1e308, 10**30]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=2),
    max_leaves=4,
)
_FIELDS = "for history weights where exclude candidates at_most relation type among items".split()


@settings(max_examples=200)
@given(st.sampled_from(list(ANSWERS)), st.sampled_from(_FIELDS), _VALUES)
def test_no_body_is_a_fault_of_the_server(client, route, field, value):
    needed = {"score": {"items": ["i1"]}, "explain": {"item": "i1"}}.get(route, {})
    assert client.post(route, json={"for": "u0", **needed, field: value}).status_code < 500


def test_a_large_body_is_refused_whether_announced_or_chunked(client):
    body = b'{"for": "u0"}'.ljust(LARGEST_BODY)
    for wrapped in (bytes, lambda whole: iter([whole[:1000], whole[1000:]])):
        assert client.post("recommend", content=wrapped(body)).status_code == 200
        refused = client.post("recommend", content=wrapped(body + b" "))
        assert (refused.status_code, "1,048,576 bytes" in refused.text) == (413, True)


def test_endless_headers_are_refused(client):
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nX-Long: ".ljust(LARGEST_HEAD + 1, b"a"))
        assert b"headers are larger" in connection.makefile("rb").read()


def test_only_the_files_of_the_page_are_served(client):
    page = client.get("/")
    assert "default-src 'none'; script-src 'self';" in page.headers["content-security-policy"]
    assert client.get("page/main.js").headers["content-type"].startswith("text/javascript")
    for path in ("page/%2e%2e/app.py", "page/..%2fapp.py", "pgl_hin.json", "docs", "redoc"):
        assert client.get(path).status_code == 404
    assert client.get("page/main.js?file=../app.py").text == client.get("page/main.js").text


def test_without_a_token_other_sites_cannot_read(client):
    own = f"127.0.0.1:{client.base_url.port}"
    for headers, status in [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Origin": f"http://{own}", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "[bad"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ]:
        response = client.post("recommend", json={"for": "u0"}, headers=headers)
        assert response.status_code == status, headers
        assert "access-control-allow-origin" not in response.headers


def test_without_a_token_other_machines_are_refused_under_any_server(folder):
    app = create_app(folder)
    for address, status in [("192.0.2.1", 403), ("::ffff:127.0.0.1", 200)]:
        # The test client opens no connection. It only tells the application this address.
        client = TestClient(app, "http://localhost", client=(address, 1))
        assert client.get("run").status_code == status


def test_with_a_token_all_data_needs_it(serve):
    with serve(served.vectors(), token=TOKEN) as client:
        good = {"Authorization": f"Bearer {TOKEN}", "Host": "shop.example"}
        described = client.get("openapi.json", headers=good).json()
        assert described["security"] == [{"token": []}]
        routes = [(method, path) for path, own in described["paths"].items() for method in own]
        for method, path in [*routes, ("get", "/openapi.json")]:
            for sent in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"):
                response = client.request(method, path, headers={"Authorization": sent.encode()})
                assert response.status_code == (200 if path == "/health" else 401)
        assert client.get("/").status_code == 200
        assert client.post("recommend", json={"for": "u0"}, headers=good).status_code == 200


def test_the_command_refuses_to_start_unsafely(folder, write, monkeypatch, capsys):
    monkeypatch.delenv("PGL_HIN_TOKEN", raising=False)
    started = []
    monkeypatch.setattr("pgl_hin.cli.serve.serve", lambda app, listener: started.append(app))
    command = ["serve", "-m", str(folder), "--port", "0"]
    with listen("127.0.0.1", 0) as taken:
        for more, cause in [
            (["--host", "0.0.0.0"], "a token is needed"),
            (["--host", ""], "a token is needed"),
            (["--token-file", str(write("empty", "\n"))], "16 or more"),
            (["--port", str(taken.getsockname()[1])], "Choose another --port"),
            (["--relation", "user", "shop"], "unknown relation"),
        ]:
            assert main(command + more) == 1
            assert cause in capsys.readouterr().err
    assert not started
    assert main([*command, "--token-file", str(write("token", f"\ufeff{TOKEN}\r\n"))]) == 0
    assert "http://127.0.0.1:" in capsys.readouterr().out
    with TestClient(started[0]) as client:
        assert client.get("run").status_code == 401
        assert client.get("run", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200


def test_openapi_describes_requests_and_answers(client):
    described = client.get("openapi.json").json()
    for route, answer in ANSWERS.items():
        operation = described["paths"][f"/{route}"]["post"]
        assert answer.__name__ in json.dumps(operation["responses"]["200"])
        assert "Problem" in json.dumps(operation["responses"]["4XX"])
    fields = described["components"]["schemas"]["RecommendRequest"]["properties"]
    assert fields["k"]["maximum"] == schemas.MOST_ANSWERS
    assert {"for", "history", "text", "where", "exclude", "candidates"} <= fields.keys()


def test_metrics_count_requests_under_fixed_labels(serve):
    with serve(served.vectors()) as client:
        for number in range(3):
            client.get(f"nowhere{number}")
            client.post("recommend", json={"for": f"stranger{number}"})
        families = text_string_to_metric_families(client.get("metrics").text)
    values = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert values["pgl_hin_request_seconds_count", "other", "404"] == 3
    assert values["pgl_hin_request_seconds_count", "/recommend", "200"] == 3
    assert values[("pgl_hin_fallbacks_total",)] == 3
    assert "nowhere" not in str(values)


def test_a_lone_question_does_not_wait_and_a_bad_one_spoils_nothing():
    batches, began, may_end = [], threading.Event(), threading.Event()

    def inverses(numbers):
        batches.append(numbers)
        began.set()
        may_end.wait()
        return [1 / number for number in numbers]

    async def scenario(batcher):
        first = asyncio.create_task(batcher.answer(inverses, 1, None))
        await asyncio.to_thread(began.wait)
        others = [asyncio.create_task(batcher.answer(inverses, n, None)) for n in (2, 0, 4, 5)]
        await asyncio.sleep(0)
        may_end.set()
        return await asyncio.gather(first, *others, return_exceptions=True)

    with ThreadPoolExecutor(2) as workers:
        answers = asyncio.run(scenario(Batcher(workers, lambda size: None)))
    assert batches[:2] == [[1], [2, 0, 4, 5]]
    assert isinstance(answers.pop(2), ZeroDivisionError)
    assert answers == [1, 0.5, 0.25, 0.2]


def test_concurrent_requests_get_their_own_answers(folder):
    bodies = [
        ("recommend", {"for": f"u{n}", "k": 1 + n % 7, "exclude": [f"i{n}"]}) for n in range(20)
    ]
    bodies += [("recommend", {"history": [f"i{n}"], "where": {"kind": "tea"}}) for n in range(5)]
    bodies += [("similar", {"for": f"u{n}"}) for n in range(55, 62)]
    bodies[3] = "recommend", {"for": "u0", "where": {"nothing": 1}}
    app = create_app(folder)

    async def scenario():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            together = await asyncio.gather(*(client.post(r, json=body) for r, body in bodies))
            metrics = (await client.get("metrics")).text
            return together, metrics, [await client.post(r, json=body) for r, body in bodies]

    together, metrics, alone = asyncio.run(scenario())
    assert "pgl_hin_batch_size_count 2.0" in metrics
    assert [n for n, response in enumerate(together) if response.is_error] == [3, 30, 31]
    for one, other in zip(together, alone, strict=True):
        ours, theirs = (response.json().get("items", []) for response in (one, other))
        assert [item["id"] for item in ours] == [item["id"] for item in theirs]
        np.testing.assert_allclose(*([i["score"] for i in x] for x in (ours, theirs)), atol=1e-5)


def test_nodes_are_found_by_a_part_of_their_name(client):
    def found(query):
        return [node["id"] for node in client.get("nodes", params={"q": query}).json()["nodes"]]

    assert found("龙井") == ["i0"]
    assert found("THING 7")[0] == "i7"
    assert found("17 thin") == ["i17"]
    assert found("user 7")[0] in {f"u{n}7" for n in ["", *"12345"]}
    assert found(".*") == []
    assert len(found("")) == 12
    node, graph = client.get("node?type=item&id=i0").json(), served.shop()
    assert node["facts"] == [{"name": "kind", "value": "tea"}, {"name": "price", "value": "0"}]
    buyers = graph.ids("user")[graph.adjacency(("item", "user"))[[0]].indices]
    assert {each["id"] for each in node["neighbours"][0]["nodes"]} == set(buyers)
    assert client.get("node?type=item").json() == {"detail": "id: Field required."}


def test_a_large_map_is_a_sample_on_which_every_node_has_a_place(serve, monkeypatch):
    monkeypatch.setattr("pgl_hin.serving.http.node_map.MOST_POINTS", 30)
    with serve(model := served.vectors()) as client:
        drawn = client.get("map?type=item&color=kind").json()
        ids = model.graph_.ids("item")[model.reached_["item"]].tolist()
        assert (len(drawn["points"]), drawn["total"]) == (30, len(ids))
        nodes = [{"type": "item", "id": each} for each in ids] + [{"type": "user", "id": "u0"}]
        places = client.post("map/places", json={"type": "item", "nodes": nodes}).json()["places"]
    assert places.pop() is None
    kind_at = {(p["x"], p["y"]): drawn["groups"][p["group"]] for p in drawn["points"]}
    beside = [kind_at[place["x"], place["y"]] for place in places]
    assert (
        np.mean([KINDS[int(i[1:]) % 4] == kind for i, kind in zip(ids, beside, strict=True)]) > 0.8
    )


def test_python_the_command_and_the_server_read_a_query_alike(serve, tmp_path, capsys):
    graph = hin.HeteroGraph.from_edges(
        {
            ("user", "buy", "item"): (["007", "8", "8", "8", "user:9"], list("aabcb")),
            ("user", "view", "item"): (["007", "8"], list("bd")),
        }
    )
    model = hin.GraphFilter(("user", "buy", "item"), verbose=False).fit(graph)
    model.save(run := tmp_path / "cli")

    def infer(*flags):
        assert main(["infer", "-m", str(run), "--format", "jsonl", *flags]) == 0
        return [json.loads(line)["id"] for line in capsys.readouterr().out.splitlines()]

    def ids(route, body):
        answer = ask(client, route, body)
        assert not answer["fallback"]
        return [item["id"] for item in answer["items"]]

    with serve(model) as client:
        for typed, plain in (("user:007", "007"), ("user:9", "user:9")):
            expected = [item["id"] for item in hin.Recommender(model).recommend(plain).items()]
            for flags, name in (([], None), (["--relation", "buy"], "buy")):
                named = hin.Recommender(model, relation=name).recommend(typed)
                assert [item["id"] for item in named.items()] == expected
                assert ids("recommend", {"for": typed, "relation": name}) == expected
                assert infer("--for", typed, *flags) == expected
                assert infer("--for", plain, "--recommend", "item", *flags) == expected
        similar = ids("similar", {"for": "a", "type": "item"})
        assert ids("similar", {"for": "item:a"}) == infer("--for", "item:a") == similar
        assert hin.Recommender(model).most_similar("item:a").ids[0, 0] == similar[0]
        assert set(infer("--for", "user:007", "--similar")) == {"8", "user:9"}
        assert "b" not in ids("recommend", {"history": ["item:a"], "exclude": ["item:b"]})
        for body, message in (
            ({"for": "item:a"}, "has the type item"),
            ({"for": "8", "relation": "veiw"}, "Did you mean 'view'?"),
        ):
            assert message in client.post("recommend", json=body).json()["detail"]
