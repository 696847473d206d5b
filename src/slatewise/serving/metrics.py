"""What the server tells Prometheus, and the form of its log lines."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from slatewise.serving.health import STORE, Health
from slatewise.serving.outages import list_outages
from slatewise.serving.store import Store, StoreUnavailableError
from slatewise.serving.tables import models

_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)


class Metrics(Collector):
    def __init__(self, store: Store, health: Health) -> None:
        self.store, self.health, self.registry = store, health, CollectorRegistry()
        ours = {"namespace": "slatewise", "registry": self.registry}
        requests = Counter("requests", "HTTP requests", ["route", "status"], **ours)
        seconds = Histogram("request_seconds", "Time to reply", ["route"], buckets=_SECONDS, **ours)
        answers = Counter("answers", "Rank and feedback calls that succeeded", ["kind"], **ours)
        refusals = Counter("feedback_refused", "Feedback that could not count", ["cause"], **ours)
        # Looking up labels costs more than counting.
        self.requests, self.seconds = cache(requests.labels), cache(seconds.labels)
        self.answers = cache(answers.labels)
        self.refused_feedback = {404: refusals.labels("unknown"), 410: refusals.labels("late")}
        self.batch = Histogram("batch_calls", "Calls per write", buckets=(1, 4, 16, 64), **ours)
        self.feature_mismatches = Counter(
            "feature_mismatches", "Feature values treated as missing", **ours
        )
        self.version = Gauge("model_version", "The version being served", **ours)
        self.refit_crashes = Counter("refit_crashes", "Deaths of the refit process", **ours)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        failing = GaugeMetricFamily(
            "slatewise_component_failing", "1 for each failing component", labels=["component"]
        )
        for component in sorted({*self.health.faults, *self.health.degraded}):
            failing.add_metric([component], 1)
        yield failing
        yield GaugeMetricFamily("slatewise_healthy", "0 while unhealthy", not self.health.faults)
        if STORE not in self.health.faults:  # a hung database would hang the scrape
            with suppress(StoreUnavailableError):
                yield from self._collect_from_store()

    def _collect_from_store(self) -> Iterator[GaugeMetricFamily]:
        """Refits and outages are read from the store, since any server may have recorded them."""
        latest = GaugeMetricFamily(
            "slatewise_last_refit_timestamp_seconds", "When a refit last ended", labels=["outcome"]
        )
        query = select(models.c.outcome, func.max(models.c.time)).group_by(models.c.outcome)
        with self.store.reading() as connection:
            for outcome, time in connection.execute(query):
                latest.add_metric([outcome], time)
        yield latest
        is_ongoing = any(o.is_confirmed and o.end_time is None for o in list_outages(self.store))
        yield GaugeMetricFamily("slatewise_feedback_outage", "1 during an outage", is_ongoing)


class JsonLines(logging.Formatter):
    _standard = frozenset([*vars(logging.makeLogRecord({})), "message", "color_message"])

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        line |= {name: value for name, value in vars(record).items() if name not in self._standard}
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def log_as_json() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("slatewise").setLevel(logging.INFO)
    logging.captureWarnings(True)
