"""Whole commands, start-up included, and how soon Ctrl-C is answered."""

import os
import signal
import subprocess
import sys
import tempfile
import time

from common import ROOT, heading, row, seconds


def command(tool, *arguments):
    return [sys.executable, ROOT / "tools" / f"{tool}.py", *arguments]


def report(title, tool, *arguments, **environment):
    options = {"check": True, "capture_output": True, "env": os.environ | environment}
    row(title, f"{seconds(lambda: subprocess.run(command(tool, *arguments), **options)):.1f}")


def main(folder):
    demo, four_area = (
        ["-c", ROOT / "configs" / name, "-o", f"save_dir={folder}"]
        for name in ("demo/metapath2vec.yaml", "metapath2vec/four_area.yaml")
    )
    heading("Command", "Seconds")
    with tempfile.TemporaryDirectory() as cache:
        report("train, demo, first run (compiles)", "train", *demo, NUMBA_CACHE_DIR=cache)
        report("train, demo", "train", *demo, NUMBA_CACHE_DIR=cache)
    report("train, four-area", "train", *four_area)
    report("walk, four-area", "walk", *four_area)
    report(
        "infer, 10 similar for every author",
        "infer",
        "-m",
        folder,
        "--all",
        "author",
        "--format",
        "tsv",
    )
    for tool in ("eval", "plot", "export"):
        report(f"{tool}, four-area", tool, "-m", folder)
    with subprocess.Popen(command("train", *four_area), stderr=subprocess.DEVNULL) as process:
        time.sleep(3)
        process.send_signal(signal.SIGINT)
        row("Ctrl-C during training, until exit", f"{seconds(process.wait):.2f}")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
