"""What a skip-gram model optimises: which nodes predict which, and against what negatives."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pgl_hin.graph import HeteroGraph

# A model that is only loaded and queried must not wait for numba, so kernels are imported late.
if TYPE_CHECKING:
    from pgl_hin.core.compiled.pairs import Sampling

NOISE_POWER = 0.75


@dataclass(frozen=True)
class Objective:
    """The first five fields are the models' keywords of the same names."""

    neg_num: int
    win_size: int = 1
    subsample: float = 0.0
    typed_negatives: bool = False
    hierarchical_softmax: bool = False
    one_way: bool = False
    """Whether a node predicts only the nodes that follow it."""
    single_table: bool = False
    """Whether one table serves as both input and output."""

    def __post_init__(self) -> None:
        if self.hierarchical_softmax and self.typed_negatives:
            raise ValueError("hierarchical_softmax draws no negatives; leave out typed_negatives")

    @property
    def adds_tables(self) -> bool:
        """Whether a node has an output row of its own, which is added to its input row."""
        return not (self.hierarchical_softmax or self.single_table)

    def sampling(
        self, graph: HeteroGraph, visits: np.ndarray, noise: np.ndarray | None = None
    ) -> "Sampling":
        """The objective as the kernels read it. `noise` replaces the negatives' usual weights."""
        from pgl_hin.core.compiled.pairs import Sampling
        from pgl_hin.sampling.alias import alias_table

        keep = np.empty(0, np.float32)
        if self.subsample:
            keep = self._keep_probabilities(visits, visits.sum())
        pool_starts = graph.offsets.values() if self.typed_negatives else [0]
        pools = np.array([*pool_starts, len(visits)])
        negatives = alias_table(pools, visits**NOISE_POWER if noise is None else noise)
        return Sampling(self.win_size, self.one_way, self.neg_num, keep, negatives, pools)

    def log_prior(self, visits: np.ndarray, tokens: int) -> np.ndarray:
        """What turns `in . out` into a log probability, up to a constant, for these targets."""
        prior = NOISE_POWER * np.log(np.maximum(visits, 1), dtype=np.float32)
        if self.subsample:
            # The corpus understated each frequent node by its probability of being kept.
            prior -= np.log(self._keep_probabilities(visits, tokens))
        return prior

    def _keep_probabilities(self, visits: np.ndarray, tokens: float) -> np.ndarray:
        """The formula of word2vec."""
        rarity = self.subsample * tokens / np.maximum(visits, 1)
        return np.asarray(np.minimum(np.sqrt(rarity) + rarity, 1), np.float32)
