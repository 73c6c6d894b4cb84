"""Similar nodes and recommendations from a trained model."""

from pgl_hin.serving.recommender import Recommender

__all__ = ["Recommender"]
