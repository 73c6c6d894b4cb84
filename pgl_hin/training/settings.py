"""The settings of every model that Paddle trains. This module does not import Paddle."""

from dataclasses import KW_ONLY
from typing import Annotated

from pydantic import Field

from pgl_hin.core.settings import Count, Device, PathText, Positive, Seeded, Share, settings

Epochs = Annotated[int, Field(ge=0, le=1_000_000)]


@settings
class Training(Seeded):
    _: KW_ONLY
    epochs: Epochs = 100
    """Passes over the training data."""
    lr: Positive = 0.005
    """AdamW's rate at its peak. It then falls linearly to a tenth."""
    warmup: Share = 0.05
    """The share of the steps over which the rate rises to its peak."""
    weight_decay: Annotated[float, Field(ge=0, le=1000)] = 0.01
    """AdamW's decay of weight matrices."""
    patience: Count | None = None
    """Stop after so many epochs without a better validation score. The best epoch is kept."""
    device: Device = "auto"
    """In YAML, the top-level `device` by default."""
    amp: bool = True
    """Use mixed precision on a GPU."""
    log_dir: PathText | None = None
    """A folder for VisualDL scalars."""
    verbose: bool = True
    """Show progress on standard error."""
