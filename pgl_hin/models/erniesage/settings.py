"""The settings that ERNIESage and its classifier share, besides those of the training loop."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Literal

from pydantic import Field

from pgl_hin.core.settings import Count, FanOuts, PathText, Positive, Share, settings
from pgl_hin.training.settings import Epochs

DEFAULT_SAMPLES = {"node": [10], "edge": [10], "neighbour": [5]}
SUMS = ("sqrt", "sum", "mean")
"""The aggregators that need only the sum and the number of a node's neighbours."""


@settings
class TextSettings:
    variant: Literal["node", "edge", "neighbour"] = "node"
    """What ERNIE reads at once: a node, an edge, or a node with all its sampled neighbours."""
    _: KW_ONLY
    ernie_name: PathText | None = None
    """The backbone: `owner/name`, a folder or a PaddleNLP name. By default, it suits the texts."""
    text_vectors: str | None = None
    """The name of node features that hold your own vectors, to use in place of a backbone."""
    text_precision: Literal["float32", "int8"] = "float32"
    """How a frozen backbone reads the nodes' texts on a CPU. `int8` is faster and less exact."""
    text_cache: bool = True
    """Keep the vectors of the nodes' texts on disk, so that no later run reads them again."""
    behaviour: bool = True
    """Join the network's answers with what the edges themselves say, as validation weighs them."""
    pooling: Literal["auto", "cls", "mean", "max"] = "auto"
    """`auto` is what a sentence-transformers model asks for, and CLS for any other."""
    max_seqlen: Annotated[int, Field(ge=3, le=8192)] = 128
    """Tokens read of each text, CLS and SEP included."""
    missing_text: Literal["name", "id"] | None = None
    """What to read for a node without text. By default, the empty text."""
    samples: FanOuts | None = None
    """For each hop, neighbours per relation or `{relation: count}`. -1 is all; see the manual."""
    weighted: bool = True
    """Sample neighbours in proportion to edge weights, where the graph has them."""
    aggregator: str = "sqrt"
    """`sqrt` (sum / root of the count), `sum`, `mean`, `max`, or a `pgl.nn` convolution's name."""
    hidden_size: Annotated[int, Field(ge=1, le=8192)] = 256
    """The width of the vectors."""
    isolate_rate: Share = 0.1
    """The probability that a training node is shown without neighbours, as new text will be."""
    batch_size: Count = 256
    """Examples per step, over all ranks together."""
    frozen_epochs: Epochs | None = None
    """Epochs with a frozen backbone. By default up to 20, in a time that suits the graph's size."""
    tune_layers: Annotated[int, Field(ge=-1)] = 2
    """How many of the backbone's top layers learn. -1 is all and the embeddings; 0 none."""
    backbone_lr: Positive = 5e-5
    """The peak rate of the backbone."""
    backbone_dropout: Share | None = None
    """In the layers that learn. By default, the backbone's own."""

    def fan_outs(self) -> Sequence[int | Mapping[str, int]]:
        """`samples`, or the variant's default."""
        return DEFAULT_SAMPLES[self.variant] if self.samples is None else self.samples
