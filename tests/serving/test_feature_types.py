"""Whatever the server accepts, it can learn from, and it accepts it again after a refit."""

import tempfile
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from serving.traffic import GOODS, Desk, shopper

from slatewise.agent import Agent
from slatewise.logs.encoder import encoder_of
from slatewise.logs.experience import encode_log
from slatewise.logs.labels import hash_text
from slatewise.logs.pools import with_pools
from slatewise.logs.reading import read_log
from slatewise.logs.requests import Item, RankRequest, parse
from slatewise.logs.vocabulary import build_encoder, covers, grow_encoder
from slatewise.serving import window
from slatewise.serving.calls import read_rank
from slatewise.serving.export import export
from slatewise.serving.refitting import refit_if_due
from slatewise.serving.store import Store
from slatewise.serving.versions import list_versions
from slatewise.serving.window import count_settled, read_window

MISLEADING_TEXTS = ["true", "5.1", "12|7", "1,299", "NaN", "inf", "007", "[1, 2]", "n/a", "7.0"]
TEXTS = st.sampled_from([*MISLEADING_TEXTS, "", " ", "\0", "a\nb", "é"]) | st.text(max_size=3)
FLOATS = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([5.1, 1e-300, 9e37])
VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(0, 9) | st.sampled_from([2**53 + 1, -(10**30), 10**400]),
    FLOATS,
    TEXTS,
    st.lists(FLOATS | st.integers(0, 9), max_size=3),
)
NAMES = st.sampled_from(["a", "a", "a", "b", "", "A", "id", "^.*$", "\0", "x\n", "vector"])
FEATURE_MAPS = st.dictionaries(NAMES, VALUES, max_size=3)
# Each element is a user's features, the features of each item, and how often they are sent.
TRAFFIC = st.lists(
    st.tuples(FEATURE_MAPS, st.lists(FEATURE_MAPS, max_size=2), st.integers(1, 6)),
    min_size=1,
    max_size=5,
)
OUTLYING_FEATURES = [
    {"score": "NaN"},
    {"left": [0.5] * 5_000, "right": [0.5] * 5_000},
    {"wide": [0.5] * 8_000},
    {"score": [0.5] * 8_000},
    {f"first-{index}": index for index in range(1_024)},
    {f"second-{index}": "text" for index in range(1_024)},
    {"score": 1e300, "": "", "\0": "\0"},
]


def make_requests(traffic, prefix):
    """Users and items are distinct, so that no history or catalogue row affects an encoding."""
    requests = []
    for user_features, item_features, repeat_count in traffic:
        for _ in range(repeat_count):
            name = f"{prefix}-{len(requests)}"
            items = [
                {"id": f"{name}-{index}", "features": features}
                for index, features in enumerate(item_features)
            ]
            requests.append({"user": {"id": name, "features": user_features}, "items": items})
    return requests


def send_requests(store, requests):
    replies = Desk(store).send(read_rank, *requests)
    assert all(isinstance(reply, dict) for reply in replies), replies
    return replies


def read_all_events(store, end_waits):
    end_waits(store)
    return read_window(store, 0, store.settled_time()).log


def assert_training_matches_ranking(encoder, log, requests):
    data = encode_log(encoder, log).transitions
    assert np.isfinite(data.users.values).all() and np.isfinite(data.items.values).all()
    item_ids = log.items["id"].to_list()
    for request in requests:
        query = encoder.encode(parse(msgspec.json.encode(request), RankRequest))
        if not request["items"]:
            continue
        step = data.person.tolist().index(hash_text(request["user"]["id"]))
        rows = [row for row in data.shown[step] if row >= 0]
        ranked_items = query.items.at([query.ids.index(item_ids[row]) for row in rows])
        trained = *data.users.at([step]), *data.items.at(rows)
        for actual, expected in zip(trained, (*query.users, *ranked_items), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


@settings(max_examples=15)
@given(TRAFFIC, TRAFFIC)
@example([({}, [], 3)], [({"a": 1}, [{}], 1)])
@example([({"a": 2.5}, [{"a": "x"}], 6)], [({"a": [1.5, 2]}, [{"a": 7}], 6)])
@example([({"a": [1.7e9 + 1, 0]}, [{"a": [5.1]}], 3), ({"a": [1.7e9, 0]}, [{"a": 5.1}], 6)], [])
def test_encoder_any_accepted_traffic_encodes_in_training_as_in_ranking(end_waits, first, second):
    requests, later_requests = make_requests(first, "first"), make_requests(second, "second")
    with tempfile.TemporaryDirectory() as directory, Store(Path(directory), create=True) as store:
        send_requests(store, requests)
        first_log = read_all_events(store, end_waits)
        send_requests(store, later_requests)
        log = read_all_events(store, end_waits)
    requests += later_requests
    assert log.slates == sum(bool(request["items"]) for request in requests)
    if log.slates:
        fresh = with_pools(build_encoder(log), log, 2)
        assert covers(fresh, log)
        assert_training_matches_ranking(fresh, log, requests)
    if first_log.slates:
        assert_training_matches_ranking(grow_encoder(build_encoder(first_log), log), log, requests)


def make_outlying_traffic():
    """Usual requests with strings that look like other types, and one of each outlier."""
    texts = {f"text-{index}": text for index, text in enumerate(MISLEADING_TEXTS[:4])}
    requests = [
        {"user": {"id": index, "features": texts | {"score": index / 7}}, "items": GOODS, "k": 2}
        for index in range(100)
    ]
    for index, features in enumerate(OUTLYING_FEATURES):
        items = [{"id": GOODS[index]["id"], "features": features}]
        requests.append({"user": {"id": f"outlier-{index}", "features": features}, "items": items})
    return [*requests, {"items": []}]


def test_refit_with_outlying_requests_is_promoted_and_accepts_them_again(local_store, end_waits):
    requests = make_outlying_traffic()
    for index in range(30):
        extremes = {"huge": 9e37 * (-1) ** index, "tiny": [index * 1e-300, 9e37 * (index == 0)]}
        requests.append(
            {"user": {"features": extremes}, "items": [{"id": "x", "features": extremes}]}
        )
    send_requests(local_store, requests)
    end_waits(local_store)
    refit_if_due(local_store, 0)
    assert [version.outcome for version in list_versions(local_store)] == ["promoted"]
    assert all(reply["model"] != "0" for reply in send_requests(local_store, requests))


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_export_with_outlying_requests_gives_a_narrow_typed_encoder(
    local_store, end_waits, tmp_path, suffix
):
    send_requests(local_store, make_outlying_traffic())
    end_waits(local_store)
    export(local_store, tmp_path / f"log.{suffix}")
    log = read_log(tmp_path / f"log.{suffix}")
    encoder = build_encoder(log)
    types = {field.name: type(field).__name__ for field in encoder.schema.user_fields}
    assert types == {f"text-{index}": "Category" for index in range(4)} | {"score": "Numbers"}
    assert encoder.item_width < 300
    assert any(note.startswith("3 values of the user feature 'score'") for note in log.notes)
    assert any("user features are not used" in note for note in log.notes)


def test_window_with_only_empty_slates_is_empty_and_no_refit_is_due(store, end_waits):
    send_requests(store, [{"items": []}] * 60)
    assert read_all_events(store, end_waits).slates == 0
    with store.reading() as connection:
        assert count_settled(connection, 0, store.settled_time(), 100) == 0


def test_window_with_oversized_events_keeps_its_length(store, end_waits, monkeypatch):
    monkeypatch.setattr(window, "MOST_BYTES", 30_000)
    monkeypatch.setattr(window, "OVERSIZED_BYTES", 40_000)
    Desk(store).shop(list(range(100)))
    oversized = {"user": {"features": {"wide": [0.5] * 8_000}}, "items": GOODS}
    send_requests(store, [oversized] * 3)
    log = read_all_events(store, end_waits)
    assert log.slates == 101
    assert log.notes == ["2 events are left out as far larger than the rest"]


def test_window_with_one_huge_request_pads_no_other(local_store, end_waits, monkeypatch):
    monkeypatch.setattr(window, "MAX_MENU_CELLS", 20_000)
    Desk(local_store).shop(list(range(200)))
    items = [{"id": index, "features": {"grams": "heavy"}} for index in range(10_000)]
    send_requests(local_store, [{"user": shopper(0), "items": items, "k": 1_000}])
    log = read_all_events(local_store, end_waits)
    encoder = build_encoder(log)
    data = encode_log(encoder, log).transitions
    assert data.steps == 201 and data.shown.shape[1] < 30 and data.menus.shape[1] <= 1_100
    assert [field.name for field in encoder.schema.item_fields if not field.bag] == ["grams"]


def test_trained_encoder_with_events_older_than_it_encodes_them(local_store, end_waits):
    Desk(local_store).shop(list(range(10)))
    log = read_all_events(local_store, end_waits)
    encoder = encoder_of(Agent(2, 3, 2))
    assert encode_log(grow_encoder(encoder, log), log).transitions.steps == 10
    assert encoder.advance(None, [Item("unknown")]) == encoder.advance(None, [])
