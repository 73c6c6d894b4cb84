from .reader import read_graph as read_graph
