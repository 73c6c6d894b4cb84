"""The checkpoints of a skip-gram run."""

from collections.abc import Sequence

from pgl_hin.base.checkpoints import Checkpoints, State, save_together, starting_point
from pgl_hin.core.distributed import world


class Snapshots:
    """Saves and restores the arrays that make up a run's state. Only rank 0 uses the folder.

    `identity` describes the run, so that a snapshot of another one is refused. Without
    `checkpoints`, no snapshot is ever due.
    """

    def __init__(
        self, checkpoints: Checkpoints | None, identity: dict[str, object], state: Sequence[State]
    ) -> None:
        self._checkpoints = checkpoints if world().leads else None
        self._identity, self._state = identity, state

    def restore(self) -> int:
        """Fill the state on every rank, and return the number of tasks that it has behind it."""
        return starting_point(self._checkpoints, self._identity, self._state)

    def is_due(self) -> bool:
        return self._checkpoints is not None and self._checkpoints.is_due()

    def save(self, done: int) -> None:
        """If the tables are sharded, all ranks must call this together."""
        save_together(self._checkpoints, self._identity, self._state, done)
