"""The status page."""

import math
import threading
import time
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import Row, select

from slatewise.evaluation.pages import render_page
from slatewise.logs.requests import RankReply
from slatewise.serving import statistics
from slatewise.serving.deciding import HOLDOUT, LEARNING
from slatewise.serving.export import StoredUser
from slatewise.serving.outages import format_outage, list_outages
from slatewise.serving.statistics import VisitReward
from slatewise.serving.store import Store
from slatewise.serving.tables import events, requests
from slatewise.serving.versions import list_versions

FEWEST_USERS = 30
"""In each group, for a verdict: with fewer, a normal interval is too narrow."""


class StatusPage:
    """Drawn afresh only as often as keeps it under a fifth of one core."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._page, self._fresh_until = "", 0.0

    def render(self) -> str:
        with self._lock:
            if (started := time.monotonic()) >= self._fresh_until:
                self._page = render_status(self._store)
                self._fresh_until = started + min(5 * (time.monotonic() - started), 10)
            return self._page


def render_status(store: Store) -> str:
    now = time.time()
    seconds, buckets, arms = 1.0, [], {}
    latest = select(*events.c["time", "reply", "clicked"], requests.c.user)
    latest = latest.join(requests, requests.c.key == events.c.key).order_by(events.c.time.desc())
    with store.reading() as connection:
        if (start := statistics.span_start(connection)) is not None:
            seconds, buckets = statistics.over_time(connection, start, now)
            arms = statistics.reward_per_visit(connection, start, now)
        recent = [_described(event) for event in connection.execute(latest.limit(10))]
    counted = ("slates", "explored", "answered", "settled", "reward")
    return render_page(
        "serving/status.html",
        title="Server status",
        store=store.name,
        controls=store.controls(),
        start=start,
        now=now,
        totals={name: sum(getattr(row, name) or 0 for row in buckets) for name in counted},
        charts=_charts(buckets, seconds, now - start) if start and len(buckets) > 1 else {},
        arms=arms,
        gain=_gain(arms),
        fewest_users=FEWEST_USERS,
        versions=list_versions(store),
        outages=[(outage, format_outage(outage)) for outage in list_outages(store)],
        recent=recent,
        clock=lambda at: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}",
    )


def _described(event: Row) -> dict[str, Any]:
    return {
        "time": event.time,
        "user": msgspec.json.decode(event.user, type=StoredUser).id,
        "reply": msgspec.json.decode(event.reply, type=RankReply),
        "clicked": msgspec.json.decode(event.clicked or b"[]"),
    }


def _gain(arms: dict[str, VisitReward]) -> tuple[float, float, float] | None:
    """What a visit gains over the holdout's, with its 95% interval."""
    groups = [arms.get(LEARNING), arms.get(HOLDOUT)]
    groups = [group for group in groups if group and group.users >= FEWEST_USERS]
    if len(groups) < 2:
        return None
    error = math.hypot(*(group.error or 0 for group in groups))
    return VisitReward(0, 0, groups[0].mean - groups[1].mean, error).interval


def _charts(buckets: list[Row], seconds: float, age: float) -> dict[str, str]:
    from slatewise.evaluation.charts import curves, svg  # Altair takes a second to import

    unit, name = (3600, "Hours") if age > 10_800 else (60, "Minutes")

    def chart(title: str, lines: dict[str, list[tuple[float, float]]]) -> str:
        timed = {
            line: [((bucket * seconds - age) / unit, value) for bucket, value in points]
            for line, points in lines.items()
        }
        return svg(curves(timed, x=f"{name} from now", y=title).properties(height=150))

    counts = {int(row.bucket): row.slates for row in buckets}
    traffic = [(float(at), counts.get(at, 0) / seconds) for at in range(max(counts) + 1)]
    rewards = [(row.bucket, row.reward / row.settled) for row in buckets if row.settled]
    explored = [(row.bucket, row.explored / row.slates) for row in buckets]
    return {
        "traffic": chart("Slates a second", {"all": traffic}),
        "reward": chart("Reward per slate", {"after the wait": rewards}) if rewards else "",
        "exploration": chart("Share of slates", {"explored": explored}),
    }
