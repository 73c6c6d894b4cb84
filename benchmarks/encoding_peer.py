"""sentence-transformers, for encoding.py. It runs in the peers' environment, without pgl_hin.

python encoding_peer.py FOLDER reads the jobs in FOLDER/jobs.json, and writes NUMBER.npz for each.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer


def load(job):
    model = SentenceTransformer(job["name"], device="cpu")
    model.max_seq_length = job["max_seqlen"]
    if job["precision"] == "int8":
        return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, torch.qint8)
    return model.to(getattr(torch, job["precision"]))


def timed(job):
    started, started_cpu = time.perf_counter(), time.process_time()
    result = job()
    return time.perf_counter() - started, time.process_time() - started_cpu, result


def run(job):
    torch.set_num_threads(job["threads"])
    model, size = load(job), 32
    if trial := job.get("trial"):
        model.encode(trial[:64])
        times = {
            each: timed(partial(model.encode, trial, batch_size=each))[job["clock"]]
            for each in job["batch_sizes"]
        }
        size = min(times, key=times.get)
    seconds, cpu_seconds, vectors = timed(partial(model.encode, job["texts"], batch_size=size))
    return {"vectors": vectors, "times": [seconds, cpu_seconds], "batch_size": size}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for number, job in enumerate(json.loads((folder / "jobs.json").read_text())):
        np.savez(folder / f"{number}.npz", **run(job))
