"""How good the vectors are."""

from pgl_hin.evaluation.labels import evaluate
from pgl_hin.evaluation.links import evaluate_links
from pgl_hin.evaluation.splits import hold_out

__all__ = ["evaluate", "evaluate_links", "hold_out"]
