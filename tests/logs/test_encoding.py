"""A log's states against a plain loop over requests, and what they may not know."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from logs.reading_back import read
from logs.shop import ITEMS, OPTIONS, shop_log

from slatewise.logs import experience
from slatewise.logs.experience import encode_log
from slatewise.logs.fingerprints import fingerprints, fitted_rows
from slatewise.logs.observations import Observations
from slatewise.logs.pools import with_pools
from slatewise.logs.requests import Item, RankRequest, User
from slatewise.logs.track_record import TrackRecord
from slatewise.logs.vocabulary import build_encoder, described_encoder, grow_encoder

FRAME = shop_log(200)
LOG = read(FRAME, **OPTIONS)
ENCODER = build_encoder(LOG)


@pytest.mark.parametrize("shard", [30, 1_000])
def test_a_log_is_encoded_as_its_requests_would_be(shard, monkeypatch):
    monkeypatch.setattr(experience, "SHARD_SLATES", shard)
    data, last = encode_log(ENCODER, LOG)
    step_of, histories = LOG.frame["row"].arg_sort(), {}
    for step, row in zip(step_of, FRAME.to_dicts(), strict=True):
        user = User(row["user"], features={"device": row["device"], "age": row["age"]})
        request = RankRequest(user=user, items=[Item(item) for item in row["shown"]])
        query = ENCODER.encode(request, histories.get(user.id))
        for ours, theirs in zip(data.users.at([step]), query.users, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
        for ours, theirs in zip(data.items.at(data.shown[step]), query.items, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
        clicked = [Item(item) for item in row["clicked"]]
        histories[user.id] = ENCODER.advance(histories.get(user.id), clicked)
    remembering = replace(ENCODER, known=last)
    for user, history in histories.items():
        request = RankRequest(user=User(user))
        by_id, by_loop = remembering.encode(request), ENCODER.encode(request, history)
        assert by_id.users.values.any()
        np.testing.assert_allclose(by_id.users.values, by_loop.users.values, atol=1e-5)


def test_a_state_knows_only_earlier_slates():
    fifth = pl.int_range(pl.len()) % 10 == 4
    changed = FRAME.with_columns(clicked=pl.when(fifth).then("shown").otherwise("clicked"))
    before = encode_log(ENCODER, LOG).transitions.users.values
    after = encode_log(ENCODER, read(changed, **OPTIONS)).transitions.users.values
    differs = ~np.isclose(before, after).all(1)
    np.testing.assert_array_equal(differs, LOG.frame["row"].to_numpy() % 10 > 4)


def test_a_remembered_history_starts_a_later_log_but_not_an_earlier_one():
    remembering = replace(ENCODER, known=encode_log(ENCODER, LOG).histories)
    later = read(FRAME.with_columns(pl.col("time") + 10**7), **OPTIONS)
    first = LOG.frame["row"].to_numpy() % 10 == 0
    for log, remembered in (LOG, False), (later, True):
        states = encode_log(remembering, log).transitions.users.values[first]
        assert states[:, ENCODER.user_layout.width :].any() == remembered


def test_an_encoder_grows_without_changing_what_it_knew():
    newer = read(pl.DataFrame({"shown": ["new 007"] * 20, "clicked": "new"}))
    grown = grow_encoder(ENCODER, newer)
    assert grown.ids == [*ENCODER.ids, "new"]
    for old, new in zip(ENCODER.catalogue, grown.catalogue, strict=True):
        np.testing.assert_array_equal(old[:-1], new[:-2])
    assert grown.catalogue.tokens[-2, -1] >= ENCODER.schema.vocabulary


def test_an_items_record_holds_only_clicks_from_before():
    frame = pl.DataFrame({"shown": ["a b"] * 100, "clicked": [""] * 50 + ["a"] * 50})
    log = read(frame)
    encoder = described_encoder(log)
    record = TrackRecord(encoder, log, np.ones(100, bool))
    data = record.at_the_time(encode_log(record.added_to(encoder), log).transitions)
    showings, clicks = np.expm1(data.items.values[data.shown[:, 0], :2]).round().T
    period_start = log.frame["row"].to_numpy() // 10 * 10
    np.testing.assert_array_equal(showings, period_start)
    np.testing.assert_array_equal(clicks, (period_start.astype(int) - 50).clip(0))


def test_fitted_rows_are_known_in_any_order_and_company():
    encoder = replace(ENCODER, fingerprints=fingerprints(LOG, np.ones(LOG.slates, bool)))
    mixed = pl.concat([FRAME[:70], shop_log(100, seed=1)]).sample(170, shuffle=True, seed=0)
    log = read(mixed)
    expected = mixed["user"].str.starts_with("u0").gather(log.frame["row"])
    np.testing.assert_array_equal(fitted_rows(encoder, log), expected)


def test_arrays_are_encoded_as_the_log_was_and_items_are_known_by_their_features():
    sizes = np.random.default_rng(0).normal(1_000, 50, (12, 2))
    frame = FRAME.with_columns(pl.col("age").fill_null(30))
    log = read(frame, user_features="age", items=ITEMS.select("id", size=sizes))
    encoder = build_encoder(log)
    data, seen = encode_log(encoder, log).transitions, Observations(encoder)
    history, step_of = np.zeros((1, seen.history_width)), log.frame["row"].arg_sort()
    assert history.size
    for step, row in zip(step_of[:10], frame[:10].to_dicts(), strict=True):
        shown = sizes[[ITEMS["id"].index_of(item) for item in row["shown"]]]
        ours = *seen.users([[row["age"]]], history), *seen.items(shown, 2)
        theirs = *data.users.at([step]), *data.items.at(data.shown[step])
        for pair in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(*pair, atol=1e-4)
        history = seen.advance(history, shown[None], data.clicks[[step]])
    assert not seen.items(sizes + 10, 2).tokens.any()


def test_a_query_is_answered_from_its_own_results():
    def searches(queries, results):
        shown = [[f"{each}-{n}" for n in range(3)] for each in results]
        frame = pl.DataFrame({"query": queries, "shown": shown, "clicked": ""})
        return read(frame, user_features="query")

    def offered(encoder, query, k=None):
        return encoder.encode(RankRequest(user=User(features={"query": query}), k=k)).ids

    queries = np.arange(300) % 100
    log = searches(queries, queries)
    encoder = with_pools(build_encoder(log), log, 3)
    assert offered(encoder, 7) == offered(encoder, "7") == ["7-0", "7-1", "7-2"]
    assert len(set(offered(encoder, 7, k=5))) == 5
    assert len(offered(encoder, 100)) == 300
    assert len(offered(grow_encoder(encoder, searches([7], ["new"])), 7)) == 6

    unrelated = searches(queries, np.random.default_rng(0).permutation(queries))
    assert len(offered(with_pools(build_encoder(unrelated), unrelated, 3), 7)) == 300


def test_one_overlong_slate_widens_no_other_and_keeps_its_clicks():
    shown = [[str(n) for n in range(900)], *[["1", "2"]] * 500]
    log = read(pl.DataFrame({"shown": shown, "clicked": ["3 800"] + [""] * 500}))
    data = encode_log(build_encoder(log), log, menus=1_000).transitions
    assert (data.shown.shape[1], data.menus.shape[1]) == (20, 2)
    assert log.items["id"].gather(data.shown[data.clicks]).to_list() == ["3", "800"]
