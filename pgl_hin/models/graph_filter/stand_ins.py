"""A new item in a history leads to no other user, so the known items most like it stand in."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from pgl_hin.base.visitors import Part
from pgl_hin.core.runtime import slices
from pgl_hin.linalg.sparse import inverse
from pgl_hin.linalg.top_k import top_k
from pgl_hin.models.graph_filter.scores import Asked, Filter
from pgl_hin.models.graph_filter.sources import Edges
from pgl_hin.models.graph_filter.steps import WIDTH, LowRank

_MOST_STAND_INS = 3
_TIE_BREAK = 1e-4


class StandIns:
    """Some visitors' rows, with stand-ins: one for each new item, or three if all are new."""

    def __init__(self, built: Filter, asked: Asked) -> None:
        self._built, self.rows = built, dict(asked)
        self._stands_for: dict[int, int] = {}
        for name in asked.keys() & built.routes.behaviours:
            if built.routes.is_new[asked[name].matrix.indices].any():
                self.rows[name] = self._extended(asked[name])

    def credited(self, parts: Iterable[Part]) -> list[Part]:
        """A single visitor's reasons, in which each new item gets the share of its stand-ins."""
        shares: dict[Part, float] = {}
        for part in parts:
            is_item = part.node_type == self._built.routes.relation[-1]
            row = self._stands_for.get(part.row, part.row) if is_item else part.row
            key = part._replace(score=0.0, row=row)
            shares[key] = shares.get(key, 0) + part.score
        return [key._replace(score=score) for key, score in shares.items()]

    def _extended(self, edges: Edges) -> Edges:
        matrix, owners = edges.matrix, edges.owners
        is_new = self._built.routes.is_new[matrix.indices]
        entries = np.flatnonzero(is_new)
        items, places = np.unique(matrix.indices[entries], return_inverse=True)
        found = np.vstack([self._most_alike(items[some]) for some in slices(len(items), WIDTH)])
        found = found[places]
        found[np.isin(owners[entries], owners[~is_new]), 1:] = -1
        entries, found = np.repeat(entries, found.shape[1]), found.ravel()
        width = np.int64(matrix.shape[1])
        is_own = np.isin(owners[entries] * width + found, owners * width + matrix.indices)
        entries, found = entries[(found >= 0) & ~is_own], found[(found >= 0) & ~is_own]
        self._stands_for |= dict(zip(found.tolist(), matrix.indices[entries].tolist(), strict=True))
        entries = np.append(np.arange(matrix.nnz), entries)
        times = np.zeros(matrix.nnz) if edges.times is None else edges.times
        columns = np.append(matrix.indices, found)
        return Edges.merged(
            owners[entries], columns, matrix.data[entries], times[entries], matrix.shape
        )

    def _most_alike(self, items: np.ndarray) -> np.ndarray:
        """By every side that the paths to new items use. The more popular item wins a tie."""
        routes = self._built.routes
        used = {path.step for path in self._built.paths if path.items == "new"}
        is_known = (~routes.is_new).astype(np.float32)
        shape = len(items), len(is_known)
        start = sparse.csr_array((np.ones(shape[0], np.float32), items, range(shape[0] + 1)), shape)
        total = np.zeros(shape, np.float32)
        for side, name in routes.item_steps.items():
            if not used & {name, f"borrowed {side}"}:
                continue
            if isinstance(step := routes.step(name), LowRank):
                likeness = step.left[items] @ step.right.T * is_known
            else:
                step.add_to(likeness := np.zeros(shape, np.float32), [start], is_known)
            total += likeness.clip(0) * inverse(likeness.max(axis=1, keepdims=True))
        popular = _TIE_BREAK * routes.log_count(routes.target)
        return top_k(np.where(total > 0, total + popular, -np.inf), _MOST_STAND_INS)[0]
