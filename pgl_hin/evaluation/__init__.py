"""How good the vectors are."""

from pgl_hin.evaluation.labels import evaluate

__all__ = ["evaluate"]
