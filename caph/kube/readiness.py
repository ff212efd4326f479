"""A metric of the objects that are not Ready, so that one which is stuck can raise an alert."""

from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from caph import clock
from caph.kube.cache import Cache
from caph.kube.conditions import READY


class Readiness(Collector):
    def __init__(self, caches: Iterable[Cache[Any]]) -> None:
        self._caches = list(caches)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        metric = GaugeMetricFamily(
            "caph_not_ready_seconds",
            "How long an object that is not paused has been unready",
            labels=["kind", "object", "reason"],
        )
        for cache in self._caches:
            for resource in cache.all():
                ready = resource.status.condition(READY)
                if ready and ready.status == "False" and not resource.status.holds("Paused"):
                    labels = [cache.kind.__name__, "/".join(resource.key), ready.reason]
                    metric.add_metric(labels, clock.since(ready.last_transition_time or clock.stamp()))
        yield metric
