"""Reading texts, beside sentence-transformers and ONNX Runtime.

python benchmarks/encoding.py speed [--titles N] [--threads N] [--peer-python PATH]
python benchmarks/encoding.py agreement [--peer-python PATH]
python benchmarks/encoding.py tokens

The peer's Python needs sentence-transformers, which cannot share an environment with PaddleNLP.
"""

import argparse
import gzip
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from common import DATA, heading, row
from huggingface_hub import hf_hub_download
from scipy import sparse
from tokenizers import Tokenizer

import pgl_hin as hin
from pgl_hin.core.runtime import slices, thread_count
from pgl_hin.text.backbone import Backbone
from pgl_hin.text.pretrained import load_pretrained
from pgl_hin.text.products import import_onnxruntime
from pgl_hin.text.sources import import_paddlenlp
from pgl_hin.text.tokenizer_files import read_lines

MINILM, MINILM_IN_ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
ONNX_FILES = {"float32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
COMPARED = [
    MINILM,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "intfloat/e5-small-v2",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]
AWKWARD = [
    "",
    " Spaces  before, between and after ",
    "A line\nand a\ttab",
    "Größe, naïve café, İstanbul",
    "25\u2103 at 1920\u00d71080 \U0001f600 \uff46\uff55\uff4c\uff4c",
    "Синий диван",
    "赤いマグカップ",
    "लाल कप",
]
MAX_SEQLEN = 128
BATCH_SIZES = [16, 32, 64, 128]


def titles():
    with gzip.open(DATA / "citeulike/citeutitles.txt.gz", "rt", encoding="utf-8") as file:
        return [line.strip() for line in file]


def dbqa():
    """Every distinct field of every file."""
    files = (DATA / "nlpcc2016_dbqa_sample").glob("*/*.txt")
    return sorted({text for path in files for text in re.split("[\t\n]", path.read_text("utf-8"))})


def cold_recall(vectors):
    """Recall of the test articles, for users who are the mean of their titles' centred vectors."""

    def matrix(name):
        pairs = np.loadtxt(DATA / "citeulike/heater" / name, int, delimiter=",", skiprows=1)
        return sparse.csr_array((np.ones(len(pairs), np.float32), pairs.T), (5551, len(vectors)))

    vectors = vectors - vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    train, test = matrix("train.csv.gz"), matrix("test.csv")
    users, items = np.flatnonzero(test.sum(axis=1)), np.flatnonzero(test.sum(axis=0))
    order = np.argsort(-(train[users] @ vectors) @ vectors[items].T, axis=1)
    hits = np.take_along_axis(test[users][:, items].toarray() > 0, order, axis=1)
    return [f"{(hits[:, :k].sum(axis=1) / hits.sum(axis=1)).mean():.4f}" for k in (20, 100)]


def timed(job):
    """Wall-clock seconds, CPU seconds and the result."""
    started, started_cpu = time.perf_counter(), time.process_time()
    result = job()
    return time.perf_counter() - started, time.process_time() - started_cpu, result


def sentence_transformers(jobs, arguments):
    shared = {"max_seqlen": MAX_SEQLEN, "threads": arguments.threads, "precision": "float32"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs.json").write_text(json.dumps([shared | job for job in jobs]))
        script = Path(__file__).with_name("encoding_peer.py")
        subprocess.run([arguments.peer_python, script, folder], check=True)
        return [dict(np.load(f"{folder}/{number}.npz")) for number in range(len(jobs))]


def onnx_runtime(precision, threads, side_by_side, skip_norm):
    """The published ONNX model, on batches that are sorted by their number of tokens."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if side_by_side else threads
    session = onnxruntime.InferenceSession(
        hf_hub_download(MINILM_IN_ONNX, ONNX_FILES[precision]),
        options,
        disabled_optimizers=[] if skip_norm else ["SkipLayerNormFusion"],
    )
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM_IN_ONNX, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_SEQLEN)

    def pooled(rows):
        lengths = np.array([len(each) for each in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(rows)
        inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
        states = session.run(None, inputs | {"token_type_ids": 0 * ids})[0]
        sums = (states * mask[:, :, None]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def encode(texts, size):
        rows = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        order = np.argsort([-len(each) for each in rows], kind="stable")
        batches = [[rows[n] for n in order[part]] for part in slices(len(rows), size)]
        with ThreadPoolExecutor(threads if side_by_side else 1) as pool:
            return np.concatenate(list(pool.map(pooled, batches)))[np.argsort(order)]

    return encode


def best_onnx_runtime(precision, trial, threads, clock):
    """Its fastest setting: the batch size, how it uses threads, and a fusion that can be slow."""
    found = []
    for side_by_side, skip_norm in itertools.product({False, threads > 1}, (True, False)):
        encode = onnx_runtime(precision, threads, side_by_side, skip_norm)
        encode(trial[:64], 64)
        for size in BATCH_SIZES:
            setting = f"batches of {size}" + ", side by side" * side_by_side
            setting += ", without SkipLayerNormFusion" * (not skip_norm)
            job = partial(encode, size=size)
            found.append((timed(partial(job, trial))[clock], setting, job))
    return min(found, key=lambda each: each[0])[1:]


def speed(arguments):
    """Tokenising is included, loading is not, and the cache is not used."""
    everything, threads = titles(), arguments.threads
    texts = everything[: arguments.titles]
    # The peers' settings are chosen on titles of the usual length, which a sorted job consists of.
    trial = sorted(everything, key=len)[len(everything) // 2 :][:256]
    clock = int(threads == 1)  # One thread's CPU seconds mean something on a busy machine too.
    heading(*"Tool,Precision,Setting,Titles/s,CPU s,Least cosine,Recall@20,Recall@100".split(","))
    exact = []

    def report(tool, precision, setting, seconds, cpu_seconds, vectors):
        exact.append(vectors)
        cosines = (vectors * exact[0]).sum(axis=1) / np.linalg.norm(vectors, axis=1)
        recall = cold_recall(vectors) if len(texts) == len(everything) else ["", ""]
        rate = len(texts) / (seconds, cpu_seconds)[clock]
        figures = f"{rate:,.0f}", f"{cpu_seconds:.1f}", f"{cosines.min():.4f}"
        row(tool, precision, setting, *figures, *recall)

    for precision in ONNX_FILES:
        reader = hin.TextVectors.from_pretrained(MINILM, precision=precision)
        reader.encode(trial, threads=threads)
        report("pgl_hin", precision, "", *timed(partial(reader.encode, texts, threads=threads)))
    for precision in ONNX_FILES:
        setting, encode = best_onnx_runtime(precision, trial, threads, clock)
        report("ONNX Runtime", precision, setting, *timed(partial(encode, texts)))
    job = {"name": MINILM, "texts": texts, "trial": trial, "batch_sizes": BATCH_SIZES}
    jobs = [job | {"precision": each, "clock": clock} for each in ("float32", "bfloat16", "int8")]
    for job, result in zip(jobs, sentence_transformers(jobs, arguments), strict=True):
        setting, measured = f"batches of {result['batch_size']}", result["times"]
        report("sentence-transformers", job["precision"], setting, *measured, result["vectors"])


def agreement(arguments):
    """The largest difference from sentence-transformers, which is given our prompt as text."""
    texts = [*AWKWARD, *titles()[::1000], *dbqa()[-8:], " ".join(titles()[:30])]
    ours, jobs = [], []
    for name in COMPARED:
        backbone, weights = load_pretrained(name)
        # sentence-transformers takes the mean for a model that has none of its files.
        readers = [hin.TextVectors(backbone, weights, "mean", precision=p) for p in ONNX_FILES]
        ours.append([reader.encode(texts, "document") for reader in readers])
        jobs.append({"name": name, "texts": [backbone.prompt("document") + t for t in texts]})
    heading("Backbone", "Texts", "Largest difference", "Mean cosine in int8")
    results = sentence_transformers(jobs, arguments)
    for name, (exact, rounded), result in zip(COMPARED, ours, results, strict=True):
        theirs = result["vectors"]
        sizes = np.linalg.norm(rounded, axis=1) * np.linalg.norm(theirs, axis=1)
        cosine = ((rounded * theirs).sum(axis=1) / sizes).mean()
        row(name, len(texts), f"{np.abs(exact - theirs).max():.1e}", f"{cosine:.4f}")


def tokens(arguments):
    """ERNIE's rules beside PaddleNLP's `ErnieTokenizer`, on the Chinese BERT's vocabulary."""
    path = Path(hf_hub_download("google-bert/bert-base-chinese", "vocab.txt"))
    theirs, texts = import_paddlenlp().transformers.ErnieTokenizer(str(path)), dbqa()
    ours = Backbone({}, read_lines(path), True, "cls", split_symbols=True).tokenize(texts, 8192)
    own_ids = np.split(ours.tokens, ours.bounds[1:-1])
    differing = sum(
        [ours.cls_token, *ids] != theirs(text)["input_ids"]
        for text, ids in zip(texts, own_ids, strict=True)
    )
    heading("Texts of DBQA", "With other token ids than PaddleNLP's")
    row(len(texts), differing)


if __name__ == "__main__":
    JOBS = {job.__name__: job for job in (speed, agreement, tokens)}
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--titles", type=int, help="Recall needs all of them, which is the default")
    parser.add_argument("--threads", type=int, default=thread_count())
    parser.add_argument("--peer-python", default=sys.executable)
    options = parser.parse_args()
    JOBS[options.job](options)
