"""Groups of keywords that several models of the family include."""

from dataclasses import KW_ONLY
from typing import Annotated

from pydantic import Field, InstanceOf

from pgl_hin.base import Embedding
from pgl_hin.core.settings import PathText, Share, settings


@settings
class Windows:
    """The keywords of the models in which a node predicts those near it in a walk."""

    _: KW_ONLY
    win_size: Annotated[int, Field(ge=1, le=1000)] = 7
    """The window's radius is drawn from 1 to this."""
    subsample: Share = 0.0
    """Thin out nodes that make up more than this share of the corpus, as word2vec does."""
    typed_negatives: bool = False
    """Draw negatives from the type of the predicted node (metapath2vec++)."""
    hierarchical_softmax: bool = False
    """Predict along a Huffman tree, without negatives. `embeddings_` is then the input table."""


@settings
class Direction:
    """The keyword of the models that walk."""

    _: KW_ONLY
    directed: bool | None = None
    """Whether walks keep to the edges' direction. By default they do, if they reach enough."""


@settings
class WarmStart:
    """The keyword of the models that can go on from an earlier run."""

    _: KW_ONLY
    warm_start_from: InstanceOf[Embedding] | PathText | None = None
    """A run folder (in Python also a trained model) that the graph's new nodes and edges join."""


@settings
class EdgeSamples:
    """The keyword of the models that train on edges instead of walks."""

    _: KW_ONLY
    samples: Annotated[int, Field(ge=1, lt=2**62)] | None = None
    """Edges to draw. By default 50 per edge and direction, and at least 1,000 per node."""
