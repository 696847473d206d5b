"""The status page and the API page, in a browser, and the figures behind them."""

from collections import defaultdict

import numpy as np
import pytest
from serving.servers import PASSWORD, Server, items
from serving.traffic import Desk

from slatewise.serving import statistics
from slatewise.serving.calls import read_feedback, read_rank
from slatewise.serving.status import render_status
from slatewise.serving.store import Store
from slatewise.serving.tables import events
from slatewise.serving.versions import import_model

MARKUP = "<img src=x onerror=alert(1)>"


def visit(store, rng, users=120):
    """Each user makes one to three visits of two slates. Returns their rewards, by arm."""
    desk, rewards = Desk(store), defaultdict(lambda: defaultdict(list))
    visits = [
        {"user": {"id": user, "session": session}, "items": items("abc")}
        for user in range(users)
        for session in range(1 + user % 3)
    ]
    totals = np.zeros(len(visits))
    for left in (False, True):
        replies, paid = desk.send(read_rank, *visits), rng.exponential(size=len(visits))
        told = [
            {"event_id": reply["event_id"], "reward": reward, "left": left}
            for reply, reward in zip(replies, paid.tolist(), strict=True)
        ]
        desk.send(read_feedback, *told)
        totals += paid
    with store.reading() as connection:
        arms = [row.arm for row in connection.execute(events.select().order_by(events.c.time))]
    for asked, arm, total in zip(visits, arms, totals, strict=False):
        rewards[arm][asked["user"]["id"]].append(total)
    return rewards


def test_reward_per_visit_agrees_with_resampling_users(store, end_waits):
    rng = np.random.default_rng(0)
    store.set_controls(holdout=0.5)
    rewards = visit(store, rng)
    Desk(store).rank(user={"id": "still here"})
    end_waits(store)
    with store.reading() as connection:
        start = statistics.span_start(connection)
        arms = statistics.reward_per_visit(connection, start, store.settled_time())
    assert set(arms) == set(rewards) == {"learning", "holdout"}
    for name, users in rewards.items():
        sums, counts = np.array([(sum(own), len(own)) for own in users.values()]).T
        draws = rng.integers(len(users), size=(4000, len(users)))
        spread = np.std(sums[draws].sum(1) / counts[draws].sum(1))
        assert arms[name][:3] == pytest.approx((len(users), sum(counts), sum(sums) / sum(counts)))
        assert arms[name].error == pytest.approx(spread, rel=0.1)
    page = render_status(store)
    assert "a visit gains" in page and PASSWORD not in page


def test_the_pages_in_a_browser(tmp_path, page, shop_model, end_waits):
    with Server(tmp_path, "--holdout", 0.5) as server, Store(tmp_path) as store:
        assert "No slates yet" in render_status(store)
        import_model(store, shop_model)
        visit(store, np.random.default_rng(0))
        with store.writing() as (connection, _):
            connection.execute(events.update().values(time=events.c.time - 600))
        server.rank(event_id=MARKUP, user={"id": MARKUP}, items=items([MARKUP]))
        end_waits(store)

        page.goto(server.url)
        assert "481" in page.inner_text("#traffic")
        assert page.inner_text("#recent").count(MARKUP) == 3 and not page.locator("img").count()
        for section in ("traffic", "reward", "exploration"):
            assert page.locator(f"#{section} svg").is_visible()
        groups = page.locator("#holdout td:first-child").all_inner_texts()
        assert groups == ["holdout", "learning"] and "95% interval" in page.inner_text("#holdout")
        assert "serving" in page.inner_text("#versions")

        page.goto(f"{server.url}/docs")
        page.get_by_text("Choose a slate").click()
        page.get_by_role("button", name="Try it out").click()
        with page.expect_response("**/v1/rank") as sent:
            page.get_by_role("button", name="Execute").click()
        assert sorted(sent.value.json()["slate"]) == ["a", "b"]
