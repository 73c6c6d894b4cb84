from .labels import evaluate as evaluate
from .links import evaluate_links as evaluate_links
from .splits import hold_out as hold_out
