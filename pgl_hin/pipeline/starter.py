"""A starter config, with generated data files for the user to replace."""

from pathlib import Path

from pgl_hin.core.errors import BadInputError
from pgl_hin.core.storage import PathLike
from pgl_hin.io.generate import academic_network

_CONFIG = """\
# The files hold a generated network, not real data. Put your own in their place.
graph:
  edges:
    - {src: paper, dst: author, path: paper_author.csv}
    - {src: paper, dst: conf, path: paper_conf.csv}
  labels:
    author: {path: author_label.csv}   # optional
model:
  name: metapath2vec
  meta_path: author-paper-conf-paper-author   # `pgl-hin describe -c` lists others
save_dir: run
"""


def write_starter(folder: PathLike) -> list[Path]:
    """Write the files, none of which may exist yet. Returns their paths, with the config first."""
    texts = {Path(folder, name): text for name, text in _files().items()}
    for path in texts:
        if path.exists():
            raise BadInputError(f"{path} exists already. Name a new folder: pgl-hin init NAME")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_text(text, "utf-8")
    return list(texts)


def _files() -> dict[str, str]:
    graph, files = academic_network(), {"config.yaml": _CONFIG}
    for src, _, dst in graph.relations:
        edges = zip(*graph.adjacency((src, dst)).nonzero(), strict=True)
        files[f"{src}_{dst}.csv"] = _csv([(src, dst), *edges])
    labels = graph.nodes["author"].labels
    assert labels is not None
    rows = [(row, label) for row, (label,) in enumerate(labels.to_lists())]
    files["author_label.csv"] = _csv([("author", "label"), *rows])
    return files


def _csv(rows: list[tuple[object, object]]) -> str:
    return "".join(f"{first},{second}\n" for first, second in rows)
