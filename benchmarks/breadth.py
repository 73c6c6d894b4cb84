"""Every model and command, through Python and the command line, cold and warm, at three sizes.

python benchmarks/breadth.py [JOB ...]; a job is a row's title, and the default is all of them.
"""

import compileall
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from common import AUTHOR_PATH, ROOT, heading, row, seconds

import pgl_hin as hin
from pgl_hin.config import load_config

os.environ["PGL_HIN_CACHE_MB"] = "0"  # Every run reads its texts.
SIZES = (2_000, 20_000, 200_000)
PATH = {"meta_path": AUTHOR_PATH}
TO_RECOMMEND = {"relation": ["author", "paper"]}
SMALL_BERT = {"ernie_name": "google/bert_uncased_L-2_H-128_A-2"}
TEXT = SMALL_BERT | {"frozen_epochs": 1, "epochs": 0}
MODELS = {
    "metapath2vec": PATH,
    "deepwalk": {},
    "node2vec": {"p": 0.5, "q": 2},
    "attrhin2vec": PATH,
    "line": {},
    "pte": {},
    "corpus": {"path": "walks.txt"},
    "netmf": {},
    "erniesage": TEXT | TO_RECOMMEND,
    "erniesage_classifier": TEXT,
    "unimp": {"epochs": 5, "hidden_size": 32},
    "path_classifier": {},
    "graph_filter": TO_RECOMMEND | SMALL_BERT,
    "graphsage": TO_RECOMMEND | {"epochs": 2},
    "auto": TO_RECOMMEND | SMALL_BERT | {"time_budget": 30},
    "pathsim": PATH,
    "path_random_walk": PATH,
    "pairwise_random_walk": PATH,
    "personalised_pagerank": {},
    "simrank": {},
    "rankclus": {"meta_path": "conf-paper-author", "n_clusters": 4},
    "netclus": {"center": "paper", "n_clusters": 4},
    "pathselclus": {"meta_path": "conf-paper-author", "seeds": {f"c{i}": i for i in range(4)}},
    "gnetmine": {"test_ratio": 0.9},
}
GRAPH = {
    "edges": [{"src": "paper", "dst": t, "path": f"paper_{t}.csv"} for t in ("author", "conf")],
    "nodes": {
        "paper": {
            "path": "paper.csv",
            "text": "title",
            "features": ["x", "y"],
            "attributes": "year",
        }
    },
    "labels": {"author": "labels.csv"},
}
QUERIES = [f"a{number}" for number in range(200)]
PORT = 8731
LINKS = "eval.links.relation=author-paper"


def write_data(folder, nodes):
    """Four topics. The busiest author of each is on about a tenth of its papers."""
    random, papers, authors = np.random.default_rng(nodes), np.arange(nodes * 3 // 4), nodes // 4

    def pick(among, count):
        topics = np.where(random.random(len(among)) < 0.15, random.permutation(among), among) % 4
        return (random.random(len(among)) ** 4 * (count // 4)).astype(int) * 4 + topics

    def write(name, **columns):
        named = {t: np.char.add(t[0], columns[t].astype(str)) for t in columns if t in kinds}
        pyarrow.csv.write_csv(pa.table(columns | named), folder / f"{name}.csv")

    kinds, everyone, twice = ("paper", "author", "conf"), np.arange(authors), np.repeat(papers, 2)
    folder.mkdir()
    written = np.append(twice, everyone), np.append(pick(twice, authors), everyone)
    write("paper_author", paper=written[0], author=written[1])
    write("paper_conf", paper=papers, conf=pick(papers, max(20, nodes // 100)))
    titles = [" ".join(map(str, w)) for w in pick(np.repeat(papers, 6), 4000).reshape(-1, 6)]
    x, y = random.normal([papers % 2, papers % 4 // 2])
    write("paper", paper=papers, title=titles, x=x, y=y, year=random.integers(30, size=len(x)))
    write("labels", author=everyone, label=everyone % 4)
    new = np.arange(len(papers), len(papers) * 51 // 50)
    write("new_papers", paper=new, author=pick(new, authors))
    (folder / "queries.txt").write_text("\n".join(QUERIES))
    for name, keys in MODELS.items():
        config = {"graph": GRAPH, "model": {"name": name, **keys}, "save_dir": name}
        (folder / f"{name}.yaml").write_text(json.dumps(config))


def tool(name, *arguments):
    return [sys.executable, ROOT / "tools" / f"{name}.py", *arguments]


def timed(commands, folder, **environment):
    """Seconds for some commands, or NaN if one refuses the job."""
    if commands and commands[0][1].stem == "serve":
        return timed_server(commands[0], folder, os.environ | environment)
    started = time.perf_counter()
    for command in commands:
        done = subprocess.run(
            command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
        )
        if done.returncode:
            print(done.stderr[-300:], file=sys.stderr)
            return np.nan
    return time.perf_counter() - started


def warm(measure):
    """A larger graph may need kernels that the smallest did not, so a short job runs twice."""
    return measure() if (first := measure()) < 10 else first


def through_commands(commands, folders):
    """Cold on the smallest graph, with an empty cache of compiled code; then warm on each."""
    with tempfile.TemporaryDirectory() as cache:
        runs = [partial(timed, commands, folder, NUMBA_CACHE_DIR=cache) for folder in folders]
        return [runs[0](), *map(warm, runs)]


def through_python(job, folders):
    """The same, in one new process. Its cold call also pays for the imports."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--inside", job, *folders]
        output = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache})
    return json.loads(output.splitlines()[-1])


def read(folder, name="metapath2vec"):
    run = load_config(folder / f"{name}.yaml")
    return run.model, hin.read_graph(**run.graph, verbose=False)


def fit_and_ask(name, folder):
    model, graph = read(folder, name)
    model.verbose = False

    def job():
        if hasattr(model.fit(graph), "most_similar"):
            model.most_similar(QUERIES, node_type="author")

    return job


def plot(model, folder):
    from pgl_hin.evaluation import plots

    with plots.style():
        for method in ("pca", "tsne"):
            plots.save(plots.plot_vectors(model, method), folder / f"{method}.png")


def links(model, _):
    training, test = hin.hold_out(model.graph_, ("author", "paper"))
    hin.evaluate_links(hin.PathSim(AUTHOR_PATH).fit(training), test)


def recommender(model):
    return hin.Recommender(model, relation=("author", "paper"))


def update(name):
    """Two per cent more papers and one erased author, saved beside the run."""
    changes = ("--edges", "paper2author=new_papers.csv", "--remove", "author:a7")

    def in_python(_, folder):
        hin.update(
            folder / name,
            edges={"paper2author": folder / "new_papers.csv"},
            remove={"author": ["a7"]},
            options={"missing_features": "impute"},
            output=tempfile.mkdtemp(dir=folder),
        )

    rest = ("-o", "missing_features=impute", "--output", f"{name}_updated")
    return ("update", "-m", name, *changes, *rest), in_python


def serve(name):
    """From the start to the 200th answer."""

    def in_python(_, folder):
        from fastapi.testclient import TestClient

        from pgl_hin.serving.http.app import create_app

        with TestClient(create_app(folder / name, relation=("author", "paper"))) as client:
            ask_server(client, "http://localhost")

    return ("serve", "-m", name, "--relation", "author", "paper", "--port", str(PORT)), in_python


def ask_server(client, address):
    for query in QUERIES:
        client.post(f"{address}/recommend", json={"for": query}).raise_for_status()


def timed_server(command, folder, environment):
    import httpx

    address, client, started = f"http://127.0.0.1:{PORT}", httpx.Client(), time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=environment, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    ask_server(client, address)
                    return time.perf_counter() - started
                time.sleep(0.02)
            return np.nan
        finally:
            server.terminate()


RUN, CONFIG = ("-m", "metapath2vec"), ("-c", "metapath2vec.yaml")
RECOMMEND = ("infer", *RUN, "--recommend", "paper", "--format", "tsv")
COMMANDS = {
    "describe": (("describe", *CONFIG), lambda _, f: hin.candidate_paths(read(f)[1], "author")),
    "walk": (("walk", *CONFIG), lambda model, _: hin.walk(model.graph_, AUTHOR_PATH)),
    "infer, one query": (
        (*RECOMMEND, "--for", "author:a7"),
        lambda model, _: recommender(model).recommend(["a7"]),
    ),
    "infer, every author": (
        (*RECOMMEND, "--all", "author"),
        lambda model, _: recommender(model).recommend(),
    ),
    "infer, the same by index": (
        (*RECOMMEND, "--all", "author", "--index", "faiss"),
        lambda m, _: hin.Recommender(m, relation=("author", "paper"), index="faiss").recommend(),
    ),
    "eval": (("eval", *RUN), lambda model, _: hin.evaluate(model, [0.05, *np.arange(1, 10) / 10])),
    "train pathsim, scoring links": (("train", "-c", "pathsim.yaml", "-o", LINKS), links),
    "plot": (("plot", *RUN), plot),
    "export": (("export", *RUN), lambda model, folder: hin.export(model, folder / "vectors.txt")),
    "sweep, two runs of gnetmine": (
        ("sweep", "-c", "gnetmine.yaml", "--grid", "model.alpha=0.02,0.1"),
        None,
    ),
    "update metapath2vec": update("metapath2vec"),
    "update graph_filter": update("graph_filter"),
    "serve metapath2vec": serve("metapath2vec"),
    "serve graph_filter": serve("graph_filter"),
    "export-model": (
        ("export_model", "-m", "erniesage"),
        lambda _, folder: hin.load(folder / "erniesage").export_model(folder / "static"),
    ),
}


def inside(job, folder):
    try:
        if job in MODELS:
            return seconds(fit_and_ask(job, folder))
        return seconds(lambda: COMMANDS[job][1](hin.load(folder / RUN[1]), folder))
    except hin.InputError:
        return np.nan


def report(job, python, commands):
    row(job, *("" if np.isnan(s) else f"{s:.{1 + (s < 1)}f}" for s in (*python, *commands)))


def interrupt(folder):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with subprocess.Popen(tool("train", *CONFIG), cwd=folder, stderr=subprocess.DEVNULL) as process:
        time.sleep(8)
        process.send_signal(signal.SIGINT)
        print(f"\nCtrl-C during training, until exit: {seconds(process.wait):.2f} s")


def main(jobs, scratch):
    # An installed package has its bytecode, even where PYTHONDONTWRITEBYTECODE is set.
    compileall.compile_dir(ROOT / "pgl_hin", quiet=1)
    folders = [scratch / str(size) for size in SIZES]
    for folder, size in zip(folders, SIZES, strict=True):
        write_data(folder, size)
        timed([tool("walk", *CONFIG, "--output", "walks.txt")] * ("corpus" in jobs), folder)
    sizes = [f"{size // 1000} k" for size in SIZES]
    heading("Job", "Python, cold", *sizes, "Command, cold", *sizes)
    for name in filter(MODELS.__contains__, jobs):
        ask = tool("infer", "-m", name, "--type", "author", "--queries", "queries.txt")
        commands = [tool("train", "-c", f"{name}.yaml"), ask]
        report(name, through_python(name, folders), through_commands(commands, folders))
    for job in filter(COMMANDS.__contains__, jobs):
        arguments, call = COMMANDS[job]
        for name in {RUN[1], *arguments} & MODELS.keys():
            for folder in (each for each in folders if not (each / name).exists()):
                timed([tool("train", "-c", f"{name}.yaml")], folder)
        python = through_python(job, folders) if call else [np.nan] * 4
        report(job, python, through_commands([tool(*arguments)], folders))
    if "interrupt" in jobs:
        interrupt(folders[-1])


if __name__ == "__main__" and sys.argv[1:2] == ["--inside"]:
    calls = [partial(inside, sys.argv[2], Path(folder)) for folder in sys.argv[3:]]
    print(json.dumps([calls[0](), *map(warm, calls)]))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1:] or [*MODELS, *COMMANDS, "interrupt"], Path(temporary))
