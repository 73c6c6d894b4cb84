"""The shape of GraphSage's network. This module does not import Paddle."""

from dataclasses import KW_ONLY
from typing import Annotated, Literal

from pydantic import Field

from pgl_hin.core.settings import FanOuts, Positive, Share, settings


@settings
class Architecture:
    _: KW_ONLY
    layer: Literal["lightgcn", "sage", "gat", "gin"] = "lightgcn"
    """The convolution. `lightgcn` has no weights, and is the fastest."""
    embed_size: Annotated[int, Field(ge=1, le=4096)] = 128
    """The width of the vectors."""
    num_layers: Annotated[int, Field(ge=0, le=16)] | None = None
    """Hops. By default the length of `samples`, or else 3 for `lightgcn` and 1 for the others."""
    samples: FanOuts | None = None
    """Neighbours to draw per relation at each hop, as `[10, 5]`. By default, the whole graph."""
    combine: Literal["sum", "gatne"] = "sum"
    """How relations are joined: by a sum in each layer, or by GATNE's attention."""
    aggregator: Literal["mean", "sum"] = "mean"
    """How `sage` gathers its neighbours."""
    activation: Literal["relu", "leaky_relu", "tanh"] | None = None
    """The activation within `sage`, `gat` and `gin`."""
    res_alpha: Share | None = None
    """The share of the input that is mixed into each layer. By default, the hops are averaged."""
    input_weight: Positive | None = None
    """In that average, the input's weight beside a hop's 1. By default 0.1 for `lightgcn`, or 1."""
    weighted: bool = True
    """Use edge weights in messages and walks, where the graph has them."""

    def __post_init__(self) -> None:
        if self.samples is not None and self.num_layers not in (None, len(self.samples)):
            raise ValueError(
                f"samples has {len(self.samples)} hop(s), but num_layers is {self.num_layers}; "
                "leave out num_layers"
            )

    @property
    def hops(self) -> int:
        if self.samples is not None:
            return len(self.samples)
        if self.num_layers is not None:
            return self.num_layers
        return 3 if self.layer == "lightgcn" else 1
