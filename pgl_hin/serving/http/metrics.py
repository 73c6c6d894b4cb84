"""The server's Prometheus metrics. No label takes its value from a request."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    """Each application has a registry of its own, so that one process may hold several."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Histogram(
            "pgl_hin_request_seconds",
            "The time from a request's arrival to its answer.",
            ["route", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.batch_size = Histogram(
            "pgl_hin_batch_size",
            "The requests that were answered in one call to the model.",
            buckets=_BATCH_SIZES,
            registry=registry,
        )
        self.fallbacks = Counter(
            "pgl_hin_fallbacks", "Recommendations that fell back on popularity.", registry=registry
        )
        self.loads = Counter(
            "pgl_hin_loads", "Attempts to load the run folder.", ["outcome"], registry=registry
        )
        self.loaded_at = Gauge(
            "pgl_hin_loaded_timestamp_seconds", "When the model was loaded.", registry=registry
        )
        self.stale = Gauge(
            "pgl_hin_stale", "1 while the run folder cannot be loaded.", registry=registry
        )
        for outcome in ("ok", "failed"):
            self.loads.labels(outcome)
        self._observers: dict[tuple[str, int], Callable[[float], None]] = {}

    def note_request(self, route: str, status: int, seconds: float) -> None:
        """Count a request. `route` must come from a fixed list."""
        if (key := (route, status)) not in self._observers:
            self._observers[key] = self._requests.labels(*key).observe
        self._observers[key](seconds)
