"""What every model that yields vectors offers."""

from typing import Any, ClassVar

import numpy as np

from pgl_hin.base.ranker import Ranker
from pgl_hin.base.scores import Scores, cosines
from pgl_hin.core.errors import BadInputError
from pgl_hin.core.log import report


class Embedding(Ranker):
    """After `fit`: `graph_`, and per node type `embeddings_` and `reached_`, in row order.

    A node that training never reached has a vector of zeros and is false in `reached_`.
    """

    saved_arrays: ClassVar[tuple[str, ...]] = ("embeddings_", "reached_")
    unreached_problem: ClassVar[str] = "was never reached in training, so it has no vector"

    embeddings_: dict[str, np.ndarray]

    def _report_unreached(self, verbose: bool) -> None:
        for node_type, nodes in self.graph_.nodes.items():
            if node_type not in self.reached_:
                report(f"{node_type}: not in the corpus, so it has no vectors.", verbose)
            elif len(rows := np.flatnonzero(~self.reached_[node_type])):
                examples = ", ".join(map(repr, nodes.ids.take(rows[:3]).to_pylist()))
                report(
                    f"{node_type}: training did not reach {len(rows):,} of {len(nodes):,} nodes "
                    f"(such as {examples}). Their vectors are zero, and searches leave them out.",
                    verbose,
                )

    def vectors(self, node_type: str | None = None) -> np.ndarray:
        """`embeddings_[node_type]` (by default the first type), or an error that says why not."""
        self.require_trained()
        node_type = node_type or next(iter(self.embeddings_))
        self.graph_.num_nodes(node_type)
        if node_type not in self.embeddings_:
            raise BadInputError(
                f"No {node_type} has a vector. Train with walks that keep that type."
            )
        return self.embeddings_[node_type]

    def similarity_scores(self, src: str, dst: str) -> Scores:
        return cosines(self.vectors(src), self.vectors(dst), self.reached_[dst])

    def embed_text(self, texts: Any, neighbours: Any = None) -> np.ndarray:
        raise BadInputError(f"{self.name} does not read text. Train erniesage for that.")

    def to_paddle(self, node_type: str | None = None) -> Any:
        """A type's vectors as a `paddle.nn.Embedding`, in the order of `graph_.ids`."""
        import paddle

        vectors = self.vectors(node_type)
        start = paddle.nn.initializer.Constant(0)
        layer = paddle.nn.Embedding(*vectors.shape, weight_attr=paddle.ParamAttr(initializer=start))
        layer.weight.set_value(np.ascontiguousarray(vectors))
        return layer
