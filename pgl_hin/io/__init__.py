"""Tables and known layouts in; walk corpora out."""

from pgl_hin.io.reader import read_graph

__all__ = ["read_graph"]
