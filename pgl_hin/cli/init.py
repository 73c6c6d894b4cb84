"""`pgl-hin init`"""

import shlex
from argparse import Namespace
from pathlib import Path

from pgl_hin.core.errors import BadInputError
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


def run(arguments: Namespace) -> None:
    graph, files = academic_network(), {"config.yaml": _CONFIG}
    for src, _, dst in graph.relations:
        rows, columns = graph.adjacency((src, dst)).nonzero()
        files[f"{src}_{dst}.csv"] = f"{src},{dst}\n" + "".join(map("{},{}\n".format, rows, columns))
    labels = graph.nodes["author"].labels
    lines = (f"{row},{label}\n" for row, (label,) in enumerate(labels.to_lists() if labels else []))
    files["author_label.csv"] = "author,label\n" + "".join(lines)
    folder = Path(arguments.folder)
    for name in files:
        if (folder / name).exists():
            raise BadInputError(
                f"{folder / name} exists already. Name a new folder: pgl-hin init NAME"
            )
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    config = shlex.quote(str(folder / "config.yaml"))
    print(f"Wrote {', '.join(files)}. Next: pgl-hin train -c {config}")
