"""Models that give each node a vector."""

from pgl_hin.embedding.models import DeepWalk, MetaPath2Vec, Node2Vec

__all__ = ["DeepWalk", "MetaPath2Vec", "Node2Vec"]
