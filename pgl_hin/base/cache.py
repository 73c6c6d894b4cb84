"""What a model builds at its first query, and keeps for the later ones."""

import threading
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

T = TypeVar("T")


class Cache:
    """Values by key, each built once however many threads ask for it.

    >>> cache = Cache()
    >>> cache.get("answer", lambda: 1), cache.get("answer", lambda: 2)
    (1, 1)
    """

    def __init__(self) -> None:
        self._values: dict[Hashable, object] = {}
        # It is re-entrant because one value may be built from others.
        self._building = threading.RLock()

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        """The value of `key`. The first caller builds it, and the others wait for that."""
        if key not in self._values:
            with self._building:
                if key not in self._values:
                    self._values[key] = build()
        return cast(T, self._values[key])

    def __reduce__(self) -> tuple[type["Cache"], tuple[()]]:
        """A lock cannot be copied, so a copy of the cache starts empty."""
        return Cache, ()
