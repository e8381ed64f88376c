"""What /metrics reports, for Prometheus."""

from typing import get_args

import prometheus_client as prometheus

from ulpwatch.engine.storage.store import Store
from ulpwatch.service.jobs import Queue, State

CONTENT_TYPE = prometheus.CONTENT_TYPE_LATEST


class Metrics:
    def __init__(self, store: Store, queue: Queue) -> None:
        self._store, self._queue = store, queue
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Histogram(
            "ulpwatch_request_seconds", "Requests", ["method", "route", "status"], registry=registry
        )
        self.jobs = prometheus.Histogram(
            "ulpwatch_job_seconds",
            "Jobs that ended",
            ["status"],
            registry=registry,
            buckets=(1, 3, 10, 30, 100, 300, 1000, 3600),
        )
        self._states = prometheus.Gauge(
            "ulpwatch_jobs", "Jobs by state", ["status"], registry=registry
        )
        self._runs = prometheus.Gauge("ulpwatch_runs", "Stored runs", registry=registry)

    def text(self) -> bytes:
        counts = self._queue.counts()
        for state in get_args(State):
            self._states.labels(state).set(counts.get(state, 0))
        self._runs.set(len(self._store.ids()))
        return prometheus.generate_latest(self._registry)
