"""Whatever a node has (numbers, categories, words, text, its place) as a model's input."""

from pgl_hin.features.encoder import NodeEncoder, fit_encoders
from pgl_hin.features.place import place_in_graph

__all__ = ["NodeEncoder", "fit_encoders", "place_in_graph"]
