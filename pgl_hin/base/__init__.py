"""The kinds of model, and what they share: saving, checkpoints and exact search."""

from pgl_hin.base.checkpoints import Checkpoints
from pgl_hin.base.clusterer import Clusterer
from pgl_hin.base.embedding import Embedding
from pgl_hin.base.labeller import Classifier, Labeller
from pgl_hin.base.model import Model
from pgl_hin.base.ranker import Ranker

__all__ = ["Checkpoints", "Classifier", "Clusterer", "Embedding", "Labeller", "Model", "Ranker"]
