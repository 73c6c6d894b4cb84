"""`pgl-hin serve` on Gowalla under wrk, beside a plain FastAPI handler around `implicit`.

It needs wrk on the PATH. The models are trained at the first run, and kept in --folder.
Every request asks for the top 10 of a user who is drawn at random.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from common import DATA, ROOT, heading, row
from scipy import sparse

import pgl_hin as hin
from pgl_hin.core.runtime import thread_count

CONNECTIONS = 32
SCRIPT = """
local requests = {}
init = function(arguments)
  for user in io.lines(arguments[1]) do
    local headers = {["Content-Type"] = "application/json"}
    requests[#requests + 1] = wrk.format("POST", nil, headers, '{"for":"' .. user .. '","k":10}')
  end
end
request = function() return requests[math.random(#requests)] end
done = function(summary, latency)
  local e = summary.errors
  print(string.format('{"requests": %d, "seconds": %f, "p99": %f, "errors": %d}',
    summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""


def prepare(folder, width):
    """Train what is missing. The peer gets metapath2vec's tables, so both do the same work."""
    models = {
        f"metapath2vec{width}": hin.MetaPath2Vec(
            "user-item-user", embed_size=width, walk_times=2, walk_len=20, epochs=1
        ),
        "graph_filter": hin.GraphFilter(),
    }
    for name, model in models.items():
        if not (folder / name / "pgl_hin.json").exists():
            edges = {"src": "user", "dst": "item", "format": "adjacency"}
            graph = hin.read_graph([edges | {"path": DATA / "gowalla" / "train.txt.gz"}])
            model.fit(graph).save(folder / name)
    model = hin.load(folder / f"metapath2vec{width}")
    graph = model.graph_
    sparse.save_npz(folder / "seen.npz", graph.adjacency(("user", "item")), compressed=False)
    for node_type, factors in (("user", model.embeddings_), ("item", model.context_)):
        np.save(folder / f"{node_type}.npy", factors[node_type])
        np.save(folder / f"{node_type}_ids.npy", graph.ids(node_type).astype(str))
    (folder / "users.txt").write_text("\n".join(graph.ids("user")) + "\n")
    (folder / "requests.lua").write_text(SCRIPT)
    return list(models)


class Server:
    def __init__(self, process, port, folder):
        self.process, self.folder = psutil.Process(process.pid), folder
        self.url = f"http://127.0.0.1:{port}"

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.url + path, timeout=60) as response:
            return json.load(response)

    def cpu_seconds(self):
        family = [self.process, *self.process.children(recursive=True)]
        return sum(sum(each.cpu_times()[:2]) for each in family)

    def megabytes(self):
        return self.process.memory_info().rss / 1e6

    def start_load(self, connections, seconds):
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "5s"]
        command += ["-s", self.folder / "requests.lua", self.url + "/recommend"]
        command += ["--", self.folder / "users.txt"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def load(self, connections, seconds):
        before = self.cpu_seconds()
        figures = figures_of(self.start_load(connections, seconds))
        assert not figures["errors"], figures
        figures["cpu"] = 1e3 * (self.cpu_seconds() - before) / figures["requests"]
        return figures | {"rate": figures["requests"] / figures["seconds"]}


def figures_of(wrk):
    return json.loads(wrk.communicate()[0].splitlines()[-1])


@contextmanager
def started(command, folder, environment=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, environment = [*command, "--port", str(port)], os.environ | (environment or {})
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    try:
        server = Server(process, port, folder)
        while process.poll() is None:
            with suppress(OSError):
                server.get("/openapi.json")
                break
            time.sleep(0.1)
        server.load(CONNECTIONS, 1)
        yield server
    finally:
        process.terminate()
        process.wait()


def peer_settings(cores):
    """Each is a title, whether the handler is async, the BLAS threads, and the processes."""
    return [
        ("`def`, one BLAS thread", 0, 1, 1),
        ("`async def`, one BLAS thread", 1, 1, 1),
        (f"`async def`, {cores} BLAS threads", 1, cores, 1),
        (f"`async def`, {cores} processes", 1, 1, cores),
    ]


def peer(options, is_async, threads, processes):
    command = [options.peer_python, "-W", "ignore", "-m", "uvicorn", "serve_peer:app"]
    command += ["--app-dir", ROOT / "benchmarks", "--workers", str(processes)]
    command += ["--no-access-log", "--no-proxy-headers", "--no-server-header"]
    command += ["--loop", "uvloop", "--http", "httptools", "--log-level", "warning"]
    environment = {"PEER_FOLDER": options.folder, "PEER_ASYNC": is_async}
    environment |= {"OPENBLAS_NUM_THREADS": threads}
    return started(command, options.folder, {k: str(v) for k, v in environment.items()})


def ours(options, name):
    command = [sys.executable, ROOT / "tools" / "serve.py", "-m", options.folder / name]
    return started(command, options.folder)


def speed(server, seconds):
    return server.load(CONNECTIONS, seconds) | {"p99": server.load(1, max(1, seconds // 2))["p99"]}


def replacements(server, run, count):
    """Save the model over itself under load, each time once the server has taken it up."""
    model, before = hin.load(run), server.megabytes()
    wrk, waits = server.start_load(CONNECTIONS, 600), []
    try:
        for _ in range(count):
            version = server.get("/health")["version"]
            model.save(run)
            saved = time.perf_counter()
            while server.get("/health")["version"] == version:
                assert time.perf_counter() < saved + 60, "the new model was not taken up"
                time.sleep(0.05)
            waits.append(time.perf_counter() - saved)
        time.sleep(1.5)
    finally:
        wrk.send_signal(signal.SIGINT)
    figures = figures_of(wrk)
    return (
        f"{count} replacements under load gave {figures['errors']} errors in "
        f"{figures['requests']:,} requests, and each was live after {np.median(waits):.1f} s. "
        f"Memory was {before:.0f} MB before them and {server.megabytes():.0f} MB after."
    )


def memory(server, requests):
    sizes, done = [server.megabytes()], 0
    while done < requests:
        done += server.load(CONNECTIONS, 4)["requests"]
        sizes.append(server.megabytes())
    return (
        f"Over {done:,} requests, memory went from {sizes[0]:.0f} MB to {sizes[-1]:.0f} MB, and "
        f"was {max(sizes):.0f} MB at most."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "output" / "serve_benchmark")
    parser.add_argument("--peer-python", default=sys.executable, help="one that has implicit")
    parser.add_argument("--width", type=int, default=128, help="of metapath2vec and of the peer")
    parser.add_argument("--seconds", type=int, default=5, help="of each reading")
    parser.add_argument("--replacements", type=int, default=10)
    parser.add_argument("--requests", type=int, default=100_000, help="for the memory trial")
    options = parser.parse_args()
    names = prepare(options.folder, options.width)

    readings, notes = {}, []
    for title, *settings in peer_settings(thread_count()):
        with peer(options, *settings) as server:
            readings[f"implicit, {title}"] = speed(server, options.seconds)
    best = max(figures["rate"] for figures in readings.values())
    for name in names:
        with ours(options, name) as server:
            readings[f"pgl_hin, {name}"] = speed(server, options.seconds)
            if options.requests and name == names[0]:
                notes.append(f"{name}: {memory(server, options.requests)}")
            if options.replacements:
                run = options.folder / name
                notes.append(f"{name}: {replacements(server, run, options.replacements)}")

    heading("Server", "Requests/s", "Against the best peer", "CPU ms each", "p99 alone, ms")
    for title, figures in readings.items():
        rate, cpu, p99 = figures["rate"], figures["cpu"], figures["p99"]
        row(title, f"{rate:,.0f}", f"{rate / best:.2f}x", f"{cpu:.2f}", f"{p99:.1f}")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
