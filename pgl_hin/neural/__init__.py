"""The models that Paddle trains. Paddle loads only when one of them has to compute."""

from pgl_hin.neural.erniesage import ERNIESage, ERNIESageClassifier
from pgl_hin.neural.unimp import UniMP

__all__ = ["ERNIESage", "ERNIESageClassifier", "UniMP"]
