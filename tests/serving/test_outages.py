"""Feedback outages, detected from a store's events."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sqlalchemy import select

from slatewise.serving import outages
from slatewise.serving.outages import (
    accept_feedback_rate,
    find_learnable_time,
    is_in_outage,
    list_outages,
    update_outages,
)
from slatewise.serving.store import Store
from slatewise.serving.tables import events
from slatewise.serving.versions import add_version

START_TIME = 1.7e9


class EventWriter:
    """Inserts events whose wait has ended, `interval` seconds apart."""

    def __init__(self, store, interval=1.0, seed=0):
        self.store, self.interval, self.time = store, interval, START_TIME
        self.rng = np.random.default_rng(seed)

    def write(self, count, click_rate, **options):
        self.insert_rows(self.create_rows(count, click_rate, **options))

    def create_rows(
        self, count, click_rate, *, delivered=1.0, sends_empty=True, user=None, reward=None
    ):
        rows = []
        for _ in range(count):
            self.time += self.interval
            is_clicked = self.rng.random() < click_rate
            has_feedback = (is_clicked or sends_empty) and self.rng.random() < delivered
            rows.append(
                {"key": os.urandom(16), "time": self.time, "deadline": self.time + 600}
                | {"person": user or int(self.rng.integers(500)), "visit": 0, "reward": reward}
                | {"arm": "learning", "explored": False, "reply": b"{}"}
                | {"clicked": b"[]" if has_feedback else None}
                | {"clicks": int(has_feedback and is_clicked)}
            )
        return rows

    def insert_rows(self, rows):
        with self.store.writing() as (connection, _):
            connection.execute(events.insert(), rows)

    def detect(self):
        """For each event, whether it is inside an outage."""
        update_outages(self.store, self.time + 600)
        with self.store.reading() as connection:
            query = select(is_in_outage()).select_from(events).order_by(events.c.time)
            return np.array(connection.scalars(query).all())


def add_imported_model(store):
    with store.writing(alone=True) as (connection, now):
        add_version(connection, now, b"model", outcome="imported", note="")


def test_update_outages_feedback_stops_marks_only_that_period(store):
    writer = EventWriter(store)
    writer.write(300, 0.5)
    writer.write(200, 0.5, delivered=0)
    marked = writer.detect()
    assert marked[300:].all() and not marked[:290].any()
    assert [(o.signal, o.end_time) for o in list_outages(store)] == [("feedback", None)]
    writer.write(300, 0.5)
    marked = writer.detect()
    assert marked[300:500].all() and marked.sum() < 215
    (outage,) = list_outages(store)
    assert (outage.expected_rate, outage.observed_rate, outage.is_confirmed) == (1, 0, True)
    assert outage.end_time == pytest.approx(START_TIME + 500, abs=10)
    store.expire(days=0)
    assert list_outages(store) == []


@pytest.mark.parametrize(
    ("normal", "fault", "signal"),
    [
        ({"click_rate": 0.3}, {"delivered": 0.5}, "feedback"),
        ({"click_rate": 0.3}, {"click_rate": 0}, "clicks"),
        ({"click_rate": 0.3, "sends_empty": False}, {"delivered": 0.2}, "feedback"),
        ({"click_rate": 0.04, "sends_empty": False}, {"delivered": 0}, "feedback"),
    ],
    ids=["half lost", "click tracker", "click-only partial", "click-only low rate"],
)
def test_update_outages_rate_collapses_marks_period(local_store, normal, fault, signal):
    writer = EventWriter(local_store)
    for options in (normal, normal | fault, normal):
        writer.write(3000, **options)
    before, during, after = writer.detect().reshape(3, -1).mean(1)
    assert during > 0.95 and max(before, after) < 0.05
    assert [outage.signal for outage in list_outages(local_store)] == [signal]


@pytest.mark.parametrize("click_rate", [0.005, 0.05, 0.9])
def test_update_outages_click_only_with_daily_cycle_raises_no_alarm(local_store, click_rate):
    add_imported_model(local_store)
    writer = EventWriter(local_store, interval=60)
    for factor in [1, 0.85, 0.65, 0.85] * 6:
        writer.write(360, click_rate * factor, sends_empty=False)
        update_outages(local_store, writer.time + 600)
        assert not any(outage.is_confirmed for outage in list_outages(local_store))
    assert not writer.detect().any()


def test_update_outages_one_user_never_responds_raises_no_alarm(local_store):
    writer = EventWriter(local_store)
    writer.write(500, 0.6)
    writer.write(2000, 0, delivered=0, user=999)
    assert not writer.detect().any()


def test_update_outages_total_outage_for_days_stays_open(local_store):
    writer = EventWriter(local_store, interval=300)
    writer.write(300, 0.5)
    writer.write(3000, 0.5, delivered=0)
    assert writer.detect()[300:].all()
    local_store.expire(days=0)  # the baseline outlives the events that it came from
    writer.write(100, 0.5, delivered=0)
    assert writer.detect().all()


@pytest.mark.parametrize("initial_click_count", [0, 1])
def test_update_outages_imported_model_without_feedback_marks_start(
    local_store, initial_click_count
):
    add_imported_model(local_store)
    writer = EventWriter(local_store)
    for _ in range(initial_click_count):
        writer.write(1, 1)
    writer.write(400, 0.5, delivered=0)
    assert writer.detect().sum() == 400 and not list_outages(local_store)[0].is_confirmed
    writer.write(400, 0.5)
    assert 400 <= writer.detect().sum() < 410
    (outage,) = list_outages(local_store)
    assert outage.is_confirmed and outage.end_time


def test_update_outages_rewards_without_clicks_raises_no_alarm(local_store):
    add_imported_model(local_store)
    writer = EventWriter(local_store)
    writer.write(400, 0, reward=1.5)
    assert not writer.detect().any()


def test_update_outages_lower_rate_for_a_day_becomes_baseline(local_store):
    writer = EventWriter(local_store, interval=60)
    writer.write(500, 0.6, sends_empty=False)
    writer.write(2500, 0.15, sends_empty=False)
    marked = writer.detect()
    assert marked[650:1900].all() and not marked[2100:].any()


def test_accept_feedback_rate_ongoing_outage_unmarks_events(store):
    writer = EventWriter(store)
    writer.write(300, 0.3)
    assert not accept_feedback_rate(store)
    writer.write(600, 0.3, sends_empty=False)
    assert writer.detect().any() and accept_feedback_rate(store)
    writer.write(300, 0.3, sends_empty=False)
    assert not writer.detect().any()
    writer.write(300, 0.3, delivered=0)
    assert writer.detect()[-300:].all()


def test_update_outages_concurrent_small_chunks_match_single_pass(store, tmp_path, monkeypatch):
    with Store(tmp_path / "reference", create=True) as reference:
        for writer in (EventWriter(store), EventWriter(reference)):
            for delivered in (1, 0.3, 1, 0):
                writer.write(250, 0.4, delivered=delivered)
        writer.detect()
        expected = list_outages(reference)
    monkeypatch.setattr(outages, "EVENTS_PER_CHUNK", 70)
    with ThreadPoolExecutor() as pool:
        list(pool.map(update_outages, [store] * 3, [writer.time + 600] * 3))
    assert list_outages(store) == expected and len(expected) == 2


@pytest.mark.parametrize(("sends_empty", "lost_count"), [(True, 10), (False, 150)])
def test_find_learnable_time_outage_not_yet_detected_precedes_it(store, sends_empty, lost_count):
    writer = EventWriter(store)
    writer.write(1500, 0.1, sends_empty=sends_empty)
    writer.write(5, 1)
    last_sound_deadline = writer.time + 600
    writer.write(lost_count, 0.1, delivered=0)
    assert last_sound_deadline <= find_learnable_time(store) < last_sound_deadline + 1
    assert list_outages(store) == []
    writer.write(40, 1)
    assert find_learnable_time(store) > writer.time + 600


def test_find_learnable_time_imported_model_without_feedback_precedes_all(local_store):
    add_imported_model(local_store)
    writer = EventWriter(local_store)
    for user in range(1, 11):  # few enough counted events that no outage is reported
        writer.write(10, 0.5, delivered=0, user=user)
    assert find_learnable_time(local_store) < START_TIME + 601


def test_find_learnable_time_only_skipped_events_follow_stops_waiting(local_store):
    writer = EventWriter(local_store)
    writer.write(300, 0.5)
    writer.write(5, 0.5, delivered=0)
    writer.write(300, 0.5, delivered=0, user=999)
    assert find_learnable_time(local_store) > writer.time + 600


def test_update_outages_wait_shortened_leaves_later_events_usable(local_store):
    writer = EventWriter(local_store)
    writer.write(300, 0.5)
    writer.write(100, 0.5, delivered=0)
    writer.insert_rows([row | {"deadline": row["time"]} for row in writer.create_rows(300, 0.5)])
    assert not writer.detect()[400:].any()


def test_update_outages_slow_clicking_bot_leaves_raises_no_alarm(local_store):
    writer = EventWriter(local_store)
    rows = []
    for _ in range(250):
        rows += writer.create_rows(11, 0.03, sends_empty=False) + writer.create_rows(1, 1, user=999)
    writer.insert_rows(rows)
    writer.write(5000, 0.03, sends_empty=False)
    assert not writer.detect().any()


def test_update_outages_ten_bots_never_respond_leaves_most_events_usable(local_store):
    writer = EventWriter(local_store)
    writer.write(1000, 0.3)
    rows = []
    for bot in [*range(1000, 1010)] * 100:
        rows += writer.create_rows(1, 0.3) + writer.create_rows(1, 0, delivered=0, user=bot)
    writer.insert_rows(rows)
    assert writer.detect()[1000:].mean() < 0.25


@pytest.mark.parametrize(("explored_click_rate", "is_outage"), [(0.3, False), (0.05, True)])
def test_update_outages_click_only_rate_falls_ends_if_exploration_wins(
    local_store, explored_click_rate, is_outage
):
    writer = EventWriter(local_store)
    rows = writer.create_rows(500, 0.7, sends_empty=False)
    for _ in range(200):
        rows += writer.create_rows(9, 0.1, sends_empty=False)
        (row,) = writer.create_rows(1, explored_click_rate, sends_empty=False)
        rows.append(row | {"explored": True})
    writer.insert_rows(rows)
    assert (writer.detect()[-500:] == is_outage).all()


def test_update_outages_clicks_fall_while_feedback_arrives_resumes_learning(local_store):
    writer = EventWriter(local_store)
    writer.write(500, 0.7)
    writer.write(2000, 0.1)
    assert not writer.detect()[1300:].any()
    writer.write(1000, 0)
    assert writer.detect()[-1000:].all()
