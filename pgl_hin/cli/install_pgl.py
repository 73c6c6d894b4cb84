"""`pgl-hin install-pgl`: PGL has no wheel after Python 3.10, and pip cannot build its sdist."""

import hashlib
import os
import subprocess
import sys
import tarfile
import tempfile
from argparse import Namespace
from importlib import metadata
from pathlib import Path

from pgl_hin.core.errors import BadInputError

VERSION = "2.2.6"
_SHA256 = "d360147afefa34600d8c6db9ae43623fc28b1341550c213a4180b6a24cf9f200"
_BUILD_TOOLS = ("unearth", "cython", "setuptools", "wheel")


def _python(
    *arguments: object, remedy: str, cwd: Path | None = None, tools: Path | None = None
) -> str:
    environment = os.environ | ({"PYTHONPATH": str(tools)} if tools else {})
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise BadInputError(f"{(done.stdout + done.stderr)[-2000:]}\n{remedy}")
    return done.stdout


def _index_option() -> list[str]:
    """The index that pip is set to use, which `unearth` would not know."""
    listed = _python("-m", "pip", "config", "list", remedy="This needs pip: python -m ensurepip")
    urls = [
        line.split("=", 1)[1].strip("'") for line in listed.splitlines() if ".index-url=" in line
    ]
    url = os.environ.get("PIP_INDEX_URL") or (urls[-1] if urls else None)
    return ["--index-url", url] if url else []


def run(_: Namespace) -> None:
    if any(found.version == VERSION for found in metadata.distributions(name="pgl")):
        print(f"PGL {VERSION} is already installed.")
        return
    print(f"Building PGL {VERSION}; this takes about a minute.", file=sys.stderr)
    index, online = _index_option(), "Check that pip can reach its index."
    with tempfile.TemporaryDirectory() as name:
        folder, tools = Path(name), Path(name, "tools")
        _python("-m", "pip", "install", "--target", tools, *_BUILD_TOOLS, remedy=online)
        fetch = ("-m", "unearth", *index, "--no-binary", "--download", folder, f"pgl=={VERSION}")
        _python(*fetch, remedy=online, tools=tools)
        archive = folder / f"pgl-{VERSION}.tar.gz"
        if hashlib.sha256(archive.read_bytes()).hexdigest() != _SHA256:
            raise BadInputError(
                "The PGL source that was fetched has the wrong checksum. Check the index."
            )
        with tarfile.open(archive) as sources:
            sources.extraction_filter = getattr(tarfile, "data_filter", None)
            sources.extractall(folder)
        source = folder / f"pgl-{VERSION}"
        compiler = "Building PGL needs a C++ compiler and Python's headers. Install them and retry."
        _python("setup.py", "bdist_wheel", remedy=compiler, cwd=source, tools=tools)
        _python("-m", "pip", "install", *source.glob("dist/*.whl"), remedy=online)
    print(f"Installed PGL {VERSION}.")
