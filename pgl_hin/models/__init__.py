"""The kinds of model, and what they share: saving, checkpoints and exact search."""

from pgl_hin.models.base import Model
from pgl_hin.models.checkpoints import Checkpoints
from pgl_hin.models.embedding import Embedding
from pgl_hin.models.labeller import Classifier, Clusterer, Labeller
from pgl_hin.models.ranker import Ranker

__all__ = ["Checkpoints", "Classifier", "Clusterer", "Embedding", "Labeller", "Model", "Ranker"]
