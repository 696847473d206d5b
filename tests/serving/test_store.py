"""The store's contract, on SQLite and on PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving.servers import PASSWORD, exported
from serving.traffic import GOODS, Desk, shopper, wanted
from sqlalchemy import func, select

import slatewise.saving
from slatewise.errors import InputError
from slatewise.logs.encoder import person_label
from slatewise.logs.requests import Item
from slatewise.probabilities import MIN_PROBABILITY
from slatewise.serving import databases, retention, versions
from slatewise.serving.calls import read_rank
from slatewise.serving.erasure import forget_user
from slatewise.serving.histories import recall
from slatewise.serving.ledger import BatchProgress
from slatewise.serving.store import Store, StoreUnavailableError
from slatewise.serving.tables import controls, events, people, requests


def history_of(desk, user):
    person = person_label(user, None)
    with desk.store.reading() as connection:
        pasts = recall(connection, desk.decider.encoder, {person: person}, time.time())
        return pasts[person].history


def replayed(encoder, clicks):
    """The plain reference: every slate of a user's, one after another."""
    history = None
    for clicked in clicks:
        history = encoder.advance(history, [Item(**g) for g in GOODS if g["id"] in clicked])
    return history


def test_a_repeated_request_gets_the_same_reply_and_another_one_is_refused(store, location):
    desk = Desk(store)
    first = desk.rank(event_id="e")
    assert [desk.rank(event_id="e") for _ in range(5)] == [first] * 5
    assert desk.rank(event_id="e", k=3) == 409
    assert len(exported(location)) == 1


def test_feedback_adds_up_and_repeats_change_nothing(store, location, end_waits):
    desk = Desk(store)
    one, two = desk.rank(event_id="e")["slate"]
    parts = [{"clicked": [two]}, {"clicked": [one, one]}, {"left": True}]
    for part in parts * 2:
        assert desk.feedback("e", **part) == {"event_id": "e"}
    assert desk.feedback("e", clicked=["never shown"], reward=9) == 400
    end_waits(store)
    assert desk.feedback("e", clicked=[two]) == {"event_id": "e"}
    assert desk.feedback("e", reward=5) == 410
    (row,) = exported(location)
    assert (row["clicked"], row["reward"], row["left"]) == ([one, two], 2, True)


def test_any_text_is_an_id(store, location):
    ids = ["007", "nul\0", "'; DROP TABLE x; --", "😀" * 2000, 7]
    desk = Desk(store)
    for each in ids:
        reply = desk.rank(event_id=each, user={"id": each, "session": each}, items=[{"id": each}])
        assert desk.feedback(each, clicked=[each]) == {"event_id": reply["event_id"]}
    rows = [(r["event_id"], r["user"], r["session"], *r["clicked"]) for r in exported(location)]
    assert rows == [(str(each),) * 4 for each in ids]


def test_rank_probability_underflows_reply_has_log_probability(local_store):
    desk = Desk(local_store)
    reply = desk.rank(event_id="long", items=[{"id": n} for n in range(2000)], k=100)
    assert reply["probability"] == MIN_PROBABILITY
    assert reply["log_probability"] == pytest.approx(-np.log(np.arange(1901, 2001)).sum())
    assert "log_probability" not in desk.rank()


def test_ledger_cancelled_batch_stores_nothing(store, location):
    desk, call = Desk(store), read_rank(b'{"items": [{"id": "a"}]}')
    with pytest.raises(StoreUnavailableError):
        desk.ledger.answer([call], desk.decider, desk.controls, BatchProgress(is_cancelled=True))
    assert exported(location) == []


def test_one_bad_request_does_not_fail_its_batch(store):
    good, bad = {"items": GOODS}, {"items": GOODS[:1] * 2}
    results = Desk(store).send(read_rank, good, bad, {}, good)
    assert [result if isinstance(result, int) else 200 for result in results] == [
        200,
        400,
        400,
        200,
    ]


def test_a_batch_gets_the_slates_that_its_requests_would_get_alone(local_store, shop_model):
    versions.import_model(local_store, shop_model)
    local_store.set_controls(explore_share=0.0)
    desk = Desk(local_store)
    asks = [
        {"user": {"features": shopper(number)["features"]}, "items": items, "exclude": exclude}
        for number in (0, 1)
        for items in (None, GOODS, GOODS[::-1], GOODS[2:5], [])
        for exclude in ([], ["red-2", "blue-0", "blue-1"])
    ]
    alone = [desk.send(read_rank, ask)[0]["slate"] for ask in asks]
    assert [reply["slate"] for reply in desk.send(read_rank, *asks)] == alone
    # The requests must want different slates, or a batch that mixed them up would pass.
    north, south = alone[:10], alone[10:]
    assert sum(bool(wanted(0, slate)) for slate in north) == 7  # three have no candidates
    assert sum(bool(wanted(1, slate)) for slate in south) == 7
    assert north != south


def test_a_history_holds_every_click_however_late_it_came(store, shop_model):
    rng = np.random.default_rng(0)
    desk, slates, clicks = Desk(store), [], []
    for step in range(40):
        if step == 10:  # histories of one encoder mean nothing to the next
            versions.import_model(store, shop_model)
            desk.reload()
        asks = [{"user": shopper(0), "items": GOODS, "k": 2}] * rng.integers(1, 3)
        slates += desk.send(read_rank, *asks)
        clicks += [[] for _ in asks]
        which = max(len(slates) - rng.geometric(0.6), 0)
        clicks[which].append(slates[which]["slate"][0])
        desk.feedback(slates[which]["event_id"], clicked=clicks[which])
        if step >= 10:
            assert history_of(desk, "shopper-0") == replayed(desk.decider.encoder, clicks)
    assert history_of(desk, "shopper-0") != replayed(desk.decider.encoder, [[]] * len(clicks))


def test_servers_that_race_agree_on_each_event_and_on_the_history(store, location, shop_model):
    versions.import_model(store, shop_model)
    store.set_controls(explore_share=1.0)

    def serve(clicks):
        with Store(location) as own:
            desk, replies = Desk(own, seed=clicks), []
            for number in range(25):
                replies.append(desk.rank(event_id=f"both {number}", user=shopper(0)))
                mine = desk.rank(user=shopper(0))
                desk.feedback(mine["event_id"], clicked=mine["slate"][:clicks])
            return replies

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(serve, (1, 2))
    rows, desk = exported(location), Desk(store)
    assert first == second and len(rows) == 75
    expected = replayed(desk.decider.encoder, [row["clicked"] for row in rows])
    np.testing.assert_allclose(
        *(
            desk.decider.encoder.unpack(np.frombuffer(h, np.uint8)[None])[0]
            for h in (expected, history_of(desk, "shopper-0"))
        ),
        atol=1e-5,
    )


def test_the_settled_time_waits_for_writes_under_way(store):
    with ThreadPoolExecutor() as pool:
        with store.writing() as (_, began):
            settled = pool.submit(store.settled_time)
            time.sleep(0.2)
            assert not settled.done()
        assert settled.result() >= began + 0.2


def test_a_frozen_server_is_cut_off_and_stores_nothing(postgres, monkeypatch):
    monkeypatch.setattr(databases, "FROZEN_SECONDS", 1)
    with Store(url := postgres.new_database(), create=True) as frozen, Store(url) as other:
        with pytest.raises(StoreUnavailableError), frozen.writing() as (connection, _):
            connection.execute(controls.update().values(holdout=1))
            other.set_controls(shadow=True)
        assert (other.controls().shadow, other.controls().holdout) == (True, 0)


def test_only_one_process_holds_the_refit_lock(store, location):
    with Store(location) as other:
        with store.refit_lock() as first, other.refit_lock() as second:
            assert (first, second) == (True, False)
        time.sleep(0.2)  # PostgreSQL frees it when it notices the closed session
        with other.refit_lock() as later:
            assert later


def test_old_models_are_pruned_and_rollback_pauses_refits(store, shop_model, monkeypatch):
    monkeypatch.setattr(retention, "LATEST_MODEL_COUNT", 3)
    monkeypatch.setattr(retention, "PERIOD_COUNTS", {})
    versions.import_model(store, shop_model)
    data = versions.to_bytes(slatewise.saving.load(shop_model))
    for outcome in ["promoted"] * 4 + ["rejected", "promoted"]:
        with store.writing(alone=True) as (connection, now):
            kept = data if outcome == "promoted" else None
            versions.add_version(connection, now, kept, outcome=outcome, note="")
    versions.import_model(store, shop_model)  # as a restart does
    assert store.controls().serving == 7
    assert [versions.roll_back(store) for _ in range(3)] == [5, 4, 1]
    assert store.controls().paused
    with pytest.raises(InputError, match="version 2, only 0, 1, 4, 5, 7"):
        versions.roll_back(store, 2)


def test_forgetting_a_user_leaves_nothing_of_theirs(store, location, shop_model):
    versions.import_model(store, shop_model)
    agent = slatewise.saving.load(shop_model)
    desk = Desk(store)
    desk.shop([0, 1] * 3)
    desk.rank(user={"id": "shopper-0", "features": {"street": "Rosebud Lane"}})
    kept = history_of(desk, "shopper-1")

    assert forget_user(store, "shopper-0") == 4
    assert {row["user"] for row in exported(location)} == {"shopper-1"}
    assert (history_of(desk, "shopper-0"), history_of(desk, "shopper-1")) == (None, kept)
    assert versions.load_version(store, 1).k == agent.k
    if not str(location).startswith("postgresql"):
        on_disk = b"".join(file.read_bytes() for file in location.iterdir())
        assert b"shopper-1" in on_disk
        assert b"shopper-0" not in on_disk and b"Rosebud" not in on_disk


def test_forgetting_reaches_into_a_model_fitted_on_a_log(local_store, end_waits, tmp_path):
    from slatewise.logs.fitting import fit
    from slatewise.serving.export import export

    Desk(local_store).shop([number % 50 for number in range(300)])
    end_waits(local_store)
    export(local_store, tmp_path / "log.parquet")
    fit(tmp_path / "log.parquet").save(tmp_path / "model")
    versions.import_model(local_store, tmp_path / "model")

    def remembers(user):
        agent, person = versions.load_version(local_store, 1), person_label(user, None)
        return agent.encoder.remembered(person) is not None, person in agent.memory.person

    assert remembers("shopper-0") == (True, True)
    forget_user(local_store, "shopper-0")
    assert (remembers("shopper-0"), remembers("shopper-1")) == ((False, False), (True, True))


def test_expiry_takes_only_old_events_whose_wait_has_ended(store, location, end_waits):
    desk = Desk(store)
    desk.shop(list(range(600)))
    end_waits(store)
    desk.rank(event_id="waiting")
    with store.writing() as (connection, _):
        connection.execute(events.update().values(time=events.c.time - 3 * 86_400))
    Desk(store, wait=0).rank(event_id="recent", user=shopper(0))
    assert (store.expire(days=4), store.expire(days=2)) == (0, 600)
    assert [row["event_id"] for row in exported(location)] == ["waiting", "recent"]
    with store.reading() as connection:
        tables = events, requests, people
        sizes = [connection.scalar(select(func.count()).select_from(table)) for table in tables]
    assert sizes == [2, 2, 1]


def test_a_copy_serves_on_as_the_original_would(location, shop_model, tmp_path, command):
    with Store(source := tmp_path / "source", create=True) as original:
        versions.import_model(original, shop_model)
        original.set_controls(holdout=0.25)
        desk = Desk(original)
        desk.shop(list(range(150)))
        reply, history = desk.rank(event_id="e"), history_of(desk, "shopper-3")

    done = command("store", "copy", "--store", source, "--to", location, "--json")
    assert done.json["events"] == 151 and PASSWORD not in done.stdout
    assert exported(location) == exported(source)
    with Store(location) as copy, Store(source) as original:
        desk = Desk(copy)
        assert (desk.rank(event_id="e"), history_of(desk, "shopper-3")) == (reply, history)
        assert (desk.controls.serving, desk.controls.holdout) == (1, 0.25)
        with pytest.raises(InputError, match="in use"):
            original.copy_to(copy)
        assert copy.controls().serving == 1


def test_reading_commands_do_not_create_a_store(tmp_path, command):
    done = command("export", "--store", tmp_path / "typo", "--out", tmp_path / "a.csv", status=2)
    assert "typo is not a store" in done.stderr and not list(tmp_path.iterdir())


def test_a_damaged_store_is_named(tmp_path, command):
    (tmp_path / "store.sqlite").write_text("not a database " * 100)
    assert "not a database" in command("store", "show", "--store", tmp_path, status=2).stderr
    with pytest.raises(InputError, match="is a file"):
        Store(tmp_path / "store.sqlite", create=True)
