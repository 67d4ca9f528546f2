"""The service's Prometheus metrics. No label holds an id or any other text of a request."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class ServiceMetrics:
    """The metrics of one application, in a `registry` of their own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = Counter(
            "cograph_requests", "HTTP requests.", ["route", "code"], registry=self.registry
        )
        self.request_seconds = Histogram(
            "cograph_request_seconds", "Time to answer a request.", ["route"], registry=self.registry
        )
        self.id_results = Counter(
            "cograph_id_results", "Ids in requests, by status.", ["route", "status"], registry=self.registry
        )
        self.stream_ids = Gauge("cograph_stream_ids", "Ids that have a state.", registry=self.registry)
