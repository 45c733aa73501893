"""Prometheus metrics. No label takes its value from a request, so their number is bounded."""

from collections.abc import Callable
from functools import cache

import prometheus_client as prometheus
from starlette.responses import Response

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self, in_flight: Callable[[], int]) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        prometheus.Gauge(
            "cfx_requests_in_flight", "Requests accepted and not yet answered.", registry=registry
        ).set_function(in_flight)
        requests = prometheus.Counter(
            "cfx_requests", "Requests for explanations.", ["model", "code"], registry=registry
        )
        explanations = prometheus.Counter(
            "cfx_explanations", "Images answered.", ["model", "status"], registry=registry
        )
        self.lost_lines = prometheus.Counter(
            "cfx_log_lines_lost", "Lines that the request log could not take.", registry=registry
        )
        seconds = prometheus.Histogram(
            "cfx_request_seconds",
            "Time from arrival to answer, for requests that succeeded.",
            ["model"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.batch_size = prometheus.Histogram(
            "cfx_batch_size",
            "Images searched together.",
            ["model"],
            buckets=[2**power for power in range(11)],
            registry=registry,
        )
        # Each gives the series of some labels. Prometheus would look it up under a lock every time.
        self.requests = cache(requests.labels)
        self.explanations = cache(explanations.labels)
        self.seconds = cache(seconds.labels)

    def response(self) -> Response:
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_PLAIN_0_0_4)
