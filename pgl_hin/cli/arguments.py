"""The commands and their flags. Nothing heavy is imported here, so `--help` is instant."""

from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from pgl_hin import __version__


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number, zero or more")
    return int(text)


def _several(metavar: str) -> dict[str, Any]:
    return {"nargs": "+", "action": "extend", "default": [], "metavar": metavar}


def parser() -> ArgumentParser:
    top = ArgumentParser(prog="pgl-hin", description="Learn from heterogeneous graphs.")
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="command")

    def command(name: str, summary: str, reads: str = "") -> ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        if "c" in reads:
            sub.add_argument("-c", "--config", required=True, help="a YAML file")
        if "m" in reads:
            sub.add_argument("-m", "--model", required=True, help="a run folder")
        if "o" in reads:
            sub.add_argument("-o", "--opt", **_several("KEY=VALUE"), help="override config keys")
        return sub

    train = command("train", "Train a model, score it and write its run folder.", "co")
    train.add_argument(
        "-r",
        "--resume",
        nargs="?",
        const="",
        metavar="FOLDER",
        help="go on with the run in FOLDER (default: save_dir)",
    )
    describe = command("describe", "Print a config's graph, and meta-paths to try.", "co")
    describe.add_argument("--target", help="what to score paths by: a labelled type, or SRC-DST")
    walk = command("walk", "Write a config's walks as a text corpus.", "co")
    walk.add_argument("--output", help="the file to write (default: walks.txt in save_dir)")
    _infer(command("infer", "Find similar nodes, recommend, or give labels.", "m"))
    _serve(command("serve", "Answer requests over HTTP, and show the explorer.", "m"))
    _update(command("update", "Add new rows to a run, and remove nodes from it.", "m"))
    score = command("eval", "Score a run on labels and on held-out edges.", "mo")
    score.add_argument("--json", action="store_true", help="print JSON instead of tables")
    _plot(command("plot", "Draw a run's vectors and its loss curve.", "m"))
    sweep = command("sweep", "Train and score every combination of some config values.", "co")
    sweep.add_argument("--grid", **_several("KEY=A,B"), required=True, help="the values to try")
    sweep.add_argument("--metric", help="the column to sort and plot by (default: the first)")
    sweep.add_argument("--output", help="the folder to write (default: sweep in save_dir)")
    _export(command("export", "Write a run's vectors for other tools.", "m"))
    static = command("export-model", "Write an ERNIESage model for paddle.inference.", "m")
    static.add_argument("--output", help="the folder to write (default: static in the run folder)")
    _init(command("init", "Draft a config from your tables, or write a starter with made-up data."))
    doctor = command("doctor", "Report versions and devices, and how to mend what is broken.")
    doctor.add_argument("--gpu", action="store_true", help="check and time every GPU path")
    command("install-pgl", "Build and install PGL where it has no wheel (Python 3.11 and later).")
    return top


def _init(sub: ArgumentParser) -> None:
    sub.add_argument(
        "paths",
        nargs="*",
        metavar="FILE",
        help="your tables; or else the folder for the starter (default: here)",
    )
    sub.add_argument("--output", help="the config to draft (default: config.yaml)")
    sub.add_argument(
        "-o",
        "--opt",
        **_several("[FILE.]KEY=VALUE"),
        help="how to read the tables, as encoding=gbk or items.csv.label=genre",
    )


def _infer(sub: ArgumentParser) -> None:
    task = sub.add_mutually_exclusive_group()
    task.add_argument("--recommend", metavar="TYPE", help="recommend unseen nodes of this type")
    task.add_argument(
        "--similar",
        nargs="?",
        const="",
        metavar="TYPE",
        help="find similar nodes of this type (the default, but for a recommender's users)",
    )
    who = sub.add_mutually_exclusive_group()
    who.add_argument("--for", dest="nodes", **_several("TYPE:ID"), help="queries, by id or name")
    who.add_argument("--queries", metavar="FILE", help="a file with a query on each line")
    who.add_argument("--all", nargs="?", const=True, metavar="TYPE", help="every node of a type")
    who.add_argument("--top", nargs="*", metavar="TYPE", help="each cluster's best ranked nodes")
    task.add_argument("--score", **_several("TYPE:ID"), help="score these nodes for each query")
    who.add_argument("--pairs", metavar="FILE", help="score the pair in each row of this table")
    sub.add_argument(
        "--history", **_several("[RELATION:]ID"), help="what a visitor did, oldest first"
    )
    sub.add_argument("--weights", **_several("NUMBER"), help="the ratings or counts of --history")
    sub.add_argument("--text", **_several("TEXT"), help="new texts as queries")
    sub.add_argument("--neighbours", **_several("TYPE:ID"), help="the neighbours of --text")
    sub.add_argument(
        "--where", **_several("CONDITION"), help="as genre=war,drama genre!=horror 'price<=20'"
    )
    sub.add_argument("--candidates", **_several("ID"), help="the only answers; @FILE reads a list")
    sub.add_argument("--exclude", **_several("ID"), help="never answers; @FILE reads a list")
    sub.add_argument("--at-most", **_several("COLUMN=N"), help="the most answers with one value")
    sub.add_argument("--strict", action="store_true", help="refuse unknown users and items")
    sub.add_argument("--explain", action="store_true", help="say why each is an answer")
    sub.add_argument(
        "--graph",
        nargs="?",
        const="",
        metavar="CONFIG",
        help="apply the model to this config's graph (default: read the run's own files again)",
    )
    sub.add_argument("--save", metavar="FOLDER", help="with --graph, keep the result as a run")
    sub.add_argument("--type", help="the queries' node type, when they do not start with it")
    sub.add_argument("-k", type=_count, default=10, help="answers per query (default: 10)")
    sub.add_argument("--relation", help="predict this relation; only its edges count as seen")
    sub.add_argument("--keep-seen", action="store_true", help="do not leave seen nodes out")
    sub.add_argument("--index", choices=["exact", "faiss"], default="exact")
    sub.add_argument("--encoding", help="the encoding of --queries (default: UTF-8)")
    sub.add_argument(
        "--format", choices=["table", "tsv", "jsonl"], help="default: table; tsv in a file"
    )
    sub.add_argument("--output", help="a file to write instead of standard output")


def _serve(sub: ArgumentParser) -> None:
    sub.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)"
    )
    sub.add_argument("--port", type=_count, default=8000, help="default: 8000; 0 is any free one")
    sub.add_argument(
        "--token-file",
        metavar="FILE",
        help="a file with the token that requests must send (default: $PGL_HIN_TOKEN)",
    )
    sub.add_argument(
        "--relation",
        nargs="+",
        metavar="NAME",
        help="what to recommend unless a request says, as NAME, SRC DST or SRC NAME DST",
    )
    sub.add_argument("--index", choices=["exact", "faiss"], default="exact")


def _update(sub: ArgumentParser) -> None:
    sub.add_argument("--edges", **_several("[RELATION=]FILE"), help="new edges, like the run's own")
    sub.add_argument("--nodes", **_several("[TYPE=]FILE"), help="new or changed nodes and texts")
    sub.add_argument("--labels", **_several("[TYPE=]FILE"), help="new or changed labels")
    sub.add_argument(
        "--graph",
        nargs="?",
        const=True,
        metavar="CONFIG",
        help="replace the graph by this config's (default: read the run's own files again)",
    )
    sub.add_argument("--remove", **_several("TYPE:ID"), help="nodes to erase, and to keep out")
    sub.add_argument("--remove-from", **_several("[TYPE=]FILE"), help="the same, one on each line")
    sub.add_argument(
        "--allow-unknown", action="store_true", help="only warn about unknown ids to remove"
    )
    sub.add_argument("--new-relation", **_several("NAME"), help="behaviours that the run may gain")
    sub.add_argument("--readmit", **_several("TYPE:ID"), help="removed nodes that may come back")
    sub.add_argument(
        "-o", "--opt", **_several("KEY=VALUE"), help="how to read the new tables, as encoding=gbk"
    )
    sub.add_argument("--retrain", action="store_true", help="train afresh, with the same settings")
    sub.add_argument("--output", metavar="FOLDER", help="save there, and leave the run as it is")


def _plot(sub: ArgumentParser) -> None:
    sub.add_argument("--kind", nargs="+", choices=["pca", "tsne", "loss"], help="default: all")
    sub.add_argument("--types", **_several("TYPE"), help="the node types to show")
    sub.add_argument(
        "--color",
        metavar="BY",
        help="type, label, an attribute or a numeric column (default: label, if there are any)",
    )
    sub.add_argument("--names", type=_count, default=20, help="how many top PageRank nodes to name")
    sub.add_argument("--max-nodes", type=_count, default=2000, help="the size of the sample")
    sub.add_argument("--format", choices=["png", "svg", "pdf"], default="png")
    sub.add_argument("--output", help="the folder to write (default: plots in the run folder)")


def _export(sub: ArgumentParser) -> None:
    formats = ["word2vec", "word2vec-binary", "npy", "parquet", "graph4rec", "paddle"]
    sub.add_argument("--format", choices=formats, default="word2vec")
    sub.add_argument("--types", **_several("TYPE"), help="the node types to write (default: all)")
    sub.add_argument("--names", action="store_true", help="use names as keys, not ids")
    sub.add_argument("--output", help="the file to write (default: under export in the run folder)")
