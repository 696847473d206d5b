"""Learning while serving: what a refit reads, and when its model is promoted."""

from types import SimpleNamespace

import numpy as np
import pytest
from serving.servers import Server, exported, until
from serving.traffic import GOODS, Desk, Load, shopper, wanted

import slatewise
from slatewise.agent import Agent
from slatewise.learning.policy import Policy
from slatewise.logs.encoder import person_label
from slatewise.logs.reading import read_log
from slatewise.serving import refitting, versions, window
from slatewise.serving.calls import read_feedback, read_rank
from slatewise.serving.erasure import forget_user
from slatewise.serving.export import export
from slatewise.serving.refitting import refit_if_due
from slatewise.serving.store import Store
from slatewise.serving.window import read_window

SHOPPERS = list(range(200))
NO_REPORT = SimpleNamespace(planning=None)


def outcomes(store):
    return [version.outcome for version in reversed(versions.list_versions(store))]


@pytest.fixture
def due(local_store, shop_model, end_waits):
    """A store that serves the shop's model, and holds enough new events for a refit."""
    versions.import_model(local_store, shop_model)
    Desk(local_store).shop(SHOPPERS * 2)
    end_waits(local_store)
    return local_store


def test_a_refit_learns_what_each_user_wants(local_store, shop_model):
    before = Desk(local_store).shop(SHOPPERS)
    versions.import_model(local_store, shop_model)
    local_store.set_controls(explore_share=0.0)
    assert before < 0.7 and Desk(local_store).shop(range(1000, 1200)) > 0.95


def test_nothing_is_learned_before_its_wait_ends(store, end_waits):
    desk = Desk(store)
    desk.shop(SHOPPERS)
    refit_if_due(store, 0)
    assert outcomes(store) == []

    silent, slow = (desk.rank(user={"id": name}) for name in ("silent", "slow"))
    desk.feedback(slow["event_id"], clicked=slow["slate"][1:])
    end_waits(store)
    desk.shop(SHOPPERS)
    log = read_window(store, 0, store.settled_time()).log
    clicks = dict(log.frame.select("person", "clicks").iter_rows())
    assert log.slates == 202 and len(silent["slate"]) == 2
    assert clicks[person_label("silent", None)] == [False, False]
    assert clicks[person_label("slow", None)] == [False, True]


def test_a_refit_reads_what_is_new_and_a_bounded_replay(store, end_waits, monkeypatch):
    monkeypatch.setattr(window, "MOST_REPLAYED", 100)
    desk = Desk(store)
    for _ in range(8):
        desk.shop(SHOPPERS[:50])
        end_waits(store)
    since = store.settled_time()
    desk.shop(SHOPPERS[:30])
    end_waits(store)
    read = read_window(store, since, store.settled_time())
    assert (read.log.slates, read.new.sum()) == (130, 30)


def spoiled(change):
    """An `Agent.learn` that only applies `change` to the network."""

    def learn(agent, *_, **__):
        known = agent.policy.knowledge
        model = known.model._replace(net=change(known.model.net))
        agent.policy = Policy(agent.settings, known._replace(model=model))
        return NO_REPORT

    return learn


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("change", "outcome", "note"),
    [
        (lambda net: net, "promoted", "+0.000"),
        (lambda net: net._replace(out=-net.out), "rejected", "a change of +"),
        (lambda net: net._replace(out=np.nan * net.out), "rejected", "NaN"),
        (lambda net: 1 / 0, "failed", "ZeroDivisionError"),
    ],
    ids=["as good", "worse", "NaN", "crash"],
)
def test_only_a_sound_refit_is_promoted(due, monkeypatch, change, outcome, note):
    monkeypatch.setattr(Agent, "learn", spoiled(change))
    refit_if_due(due, 0)
    refit_if_due(due, 0)  # nothing is new any more
    assert outcomes(due) == ["imported", outcome] and note in versions.list_versions(due)[0].note
    assert due.controls().serving == (2 if outcome == "promoted" else 1)


@pytest.mark.parametrize(
    "meanwhile",
    [lambda store: versions.roll_back(store, 0), lambda s: forget_user(s, "shopper-1")],
    ids=["rollback", "forget"],
)
def test_a_refit_cannot_undo_a_command_given_while_it_ran(due, monkeypatch, meanwhile):
    monkeypatch.setattr(Agent, "learn", lambda *_, **__: (meanwhile(due), NO_REPORT)[1])
    refit_if_due(due, 0)
    assert outcomes(due) == ["imported"]


def test_refits_wait_for_their_interval_and_while_paused(due, monkeypatch, end_waits):
    monkeypatch.setattr(Agent, "learn", lambda *_, **__: NO_REPORT)
    refit_if_due(due, 600)
    Desk(due).shop(SHOPPERS)
    end_waits(due)
    refit_if_due(due, 600)
    due.set_controls(paused=True)
    refit_if_due(due, 0)
    assert len(outcomes(due)) == 2
    due.set_controls(paused=False)
    refit_if_due(due, 0)
    assert len(outcomes(due)) == 3


def test_refit_with_timestamps_as_rewards_and_a_bot_serves_others_well(local_store, end_waits):
    client = Desk(local_store)
    client.shop(SHOPPERS * 7)
    for number in range(12):
        reply = client.rank(user=shopper(number))
        client.feedback(reply["event_id"], clicked=wanted(number, reply["slate"]), reward=1.78e9)
    bot = shopper(0) | {"id": "bot"}
    for _ in range(20):
        replies = client.send(read_rank, *[{"user": bot, "items": GOODS, "k": 2}] * 100)
        feedback = [
            {"event_id": reply["event_id"], "clicked": [i for i in reply["slate"] if "green" in i]}
            for reply in replies
        ]
        client.send(read_feedback, *feedback)
    end_waits(local_store)
    refit_if_due(local_store, 0)
    assert (
        "outlying rewards: 12; surplus slates: 1,9" in versions.list_versions(local_store)[0].note
    )
    local_store.set_controls(explore_share=0.0)
    assert Desk(local_store).shop(range(1000, 1200)) > 0.95


def test_evaluate_on_own_export_uses_only_events_after_the_last_refit(due, end_waits, tmp_path):
    refit_if_due(due, 0)
    agent = versions.load_version(due, due.controls().serving)
    Desk(due).shop(SHOPPERS[:150])
    end_waits(due)
    export(due, tmp_path / "log.csv")
    evidence = slatewise.evaluate(agent, log=tmp_path / "log.csv")["evidence"]
    assert (evidence["slates"], evidence["left_out"]) == (150, {"the model was fitted on it": 400})


def test_feedback_outage_is_left_out_of_refits_and_exports(due, end_waits, tmp_path):
    client = Desk(due)
    for _ in range(3):
        client.send(read_rank, *({"user": shopper(n), "items": GOODS} for n in SHOPPERS[:100]))
    end_waits(due)
    refit_if_due(due, 0)
    assert versions.list_versions(due)[0].events == 400
    client.send(read_rank, *({"user": shopper(n), "items": GOODS} for n in SHOPPERS[:100]))
    end_waits(due)
    refit_if_due(due, 0)
    assert outcomes(due) == ["imported", "promoted"]
    export(due, tmp_path / "log.parquet")
    assert read_log(tmp_path / "log.parquet").dropped == {"feedback outage": 400}


def test_read_window_flooded_by_one_user_keeps_the_other_users(store, end_waits, monkeypatch):
    monkeypatch.setattr(window, "MOST_NEW", 100)
    monkeypatch.setattr(window, "MOST_REPLAYED", 100)
    client = Desk(store)
    for shoppers in [SHOPPERS[:75], SHOPPERS[75:150], *[[999] * 50] * 8]:
        client.shop(shoppers)
        end_waits(store)
    user_keys = read_window(store, 0, store.settled_time()).log.frame["person"]
    assert (user_keys.n_unique(), len(user_keys)) == (151, 350)


def test_shadow_traffic_is_learned_from(local_store, end_waits):
    local_store.set_controls(shadow=True)
    desk, rng = Desk(local_store), np.random.default_rng(0)
    for _ in range(40):
        desk.shop(rng.choice(SHOPPERS, 36), items=[GOODS[row] for row in rng.permutation(9)])
    desk.feedback(desk.rank(user=shopper(0))["event_id"], reward=1e15)  # which spoils nothing
    end_waits(local_store)
    refit_if_due(local_store, 0)
    local_store.set_controls(shadow=False, explore_share=0.0)
    assert Desk(local_store).shop(range(1000, 1200)) > 0.95


def test_new_items_join_the_catalogue_and_new_features_start_a_model_afresh(
    due, end_waits, monkeypatch
):
    monkeypatch.setattr(Agent, "learn", lambda *_, **__: NO_REPORT)
    Desk(due).shop(SHOPPERS, items=[*GOODS, {"id": "red-new", "features": {"colour": "red"}}])
    end_waits(due)
    refit_if_due(due, 0)
    others = [good["id"] for good in GOODS]
    assert Desk(due).rank(items=None, exclude=others)["slate"] == ["red-new"]

    monkeypatch.undo()
    monkeypatch.setattr(refitting, "FEWEST_TO_REPLACE_IMPORTED", 0)
    desk = Desk(due)
    for number in range(900):  # what they want now shows only in a feature that is new
        user = {"id": f"later-{number % 200}", "features": {"mood": "ab"[number % 2]}}
        reply = desk.rank(user=user)
        desk.feedback(reply["event_id"], clicked=reply["slate"][: number % 2])
    end_waits(due)
    refit_if_due(due, 0)
    fields = versions.load_version(due, due.controls().serving).encoder.schema.user_fields
    assert "mood" in [field.name for field in fields]


def test_servers_on_one_database_refit_once_and_swap_with_no_failed_request(postgres, command):
    url, options = postgres.new_database(), ("--wait", 2, "--refit-every", 0.2)
    with Server(url, *options) as one, Server(url, *options) as two, Store(url) as store:
        with Load([one.url, two.url], threads=1, pause=0.03) as load:
            until(lambda: any(r["model"] != "0" for r in list(load.replies.values())), 400)
            until(lambda: "0" not in (one.model(), two.model()))
        command("store", "rollback", 0, "--store", url)
        until(lambda: one.model() == two.model() == "0")
        refits = versions.list_versions(store)[::-1]
    assert load.statuses <= {200, 410} and load.faults(exported(url)) == {"lost": 0, "doubled": 0}
    starts = [refit.time - refit.seconds + 0.01 for refit in refits[1:]]
    assert all(start > earlier.time for start, earlier in zip(starts, refits, strict=False))


def test_a_model_saved_from_a_store_recommends(due, command, tmp_path):
    command("store", "save-model", "--store", due.name, "--out", tmp_path / "model")
    reply = slatewise.load(tmp_path / "model").rank({"user": shopper(1001), "k": 1})
    assert reply["slate"][0].startswith("blue")
