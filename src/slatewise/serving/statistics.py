"""The figures on the status page. The database does the sums, over a bounded span of events."""

import math
from typing import NamedTuple

from sqlalchemy import Connection, Double, Integer, Row, cast, func, select

from slatewise.serving.histories import VISIT_PAUSE
from slatewise.serving.tables import events, worth

MOST_EVENTS = 200_000
_BUCKETS = 40


class VisitReward(NamedTuple):
    users: int
    visits: int
    mean: float
    error: float | None
    """The standard error, with each user's visits taken together. None for a single user."""

    @property
    def interval(self) -> tuple[float, float, float] | None:
        if self.error is None:
            return None
        return self.mean, self.mean - 1.96 * self.error, self.mean + 1.96 * self.error


def span_start(connection: Connection) -> float | None:
    """The time of the earliest event that the page covers."""
    newest = select(events.c.time).order_by(events.c.time.desc())
    limited = connection.scalar(newest.offset(MOST_EVENTS - 1).limit(1))
    return limited or connection.scalar(select(func.min(events.c.time)))


def over_time(connection: Connection, start: float, now: float) -> tuple[float, list[Row]]:
    """The seconds in a bucket, and each bucket's counts and sums."""
    end = connection.execute(select(func.max(events.c.time))).scalar_one()
    seconds = max((end - start) / (_BUCKETS - 1), 1.0)
    settled = events.c.deadline <= now
    query = (
        select(
            func.round((events.c.time - start) / seconds).label("bucket"),
            func.count().label("slates"),
            func.count().filter(events.c.explored).label("explored"),
            func.count(events.c.clicked).label("answered"),
            func.count().filter(settled).label("settled"),
            func.sum(worth).filter(settled).label("reward"),
        )
        .where(events.c.time >= start)
        .group_by("bucket")
        .order_by("bucket")
    )
    return seconds, list(connection.execute(query))


def reward_per_visit(connection: Connection, start: float, now: float) -> dict[str, VisitReward]:
    """For each arm, over visits that are finished and were spent wholly in that arm."""
    # Reading back one pause further shows which visits began before the span.
    arm, last = func.min(events.c.arm), func.max(events.c.time)
    left = func.max(cast(events.c.left, Integer)) == 1
    visits = (
        select(
            arm.label("arm"),
            func.coalesce(func.min(events.c.person), events.c.visit).label("person"),
            func.sum(worth).label("reward"),
        )
        .where(events.c.time >= start - VISIT_PAUSE)
        .group_by(events.c.visit)
        .having(func.min(events.c.time) >= start, arm == func.max(events.c.arm))
        .having(func.max(events.c.deadline) <= now, left | (last < now - VISIT_PAUSE))
        .subquery()
    )
    users = (
        select(
            visits.c.arm,
            func.sum(visits.c.reward).label("reward"),
            cast(func.count(), Double).label("visits"),
        )
        .group_by(visits.c.arm, visits.c.person)
        .subquery()
    )
    r, v = users.c.reward, users.c.visits
    sums = map(func.sum, (r, v, r * r, r * v, v * v))
    query = select(users.c.arm, func.count(), *sums).group_by(users.c.arm).order_by(users.c.arm)
    return {arm: _ratio(*totals) for arm, *totals in connection.execute(query)}


def _ratio(users: int, r: float, v: float, rr: float, rv: float, vv: float) -> VisitReward:
    """Σ reward / Σ visits, with the delta method's standard error."""
    mean = r / v
    spread = max(rr - 2 * mean * rv + mean**2 * vv, 0)
    error = math.sqrt(spread * users / (users - 1)) / v if users > 1 else None
    return VisitReward(users, round(v), mean, error)
