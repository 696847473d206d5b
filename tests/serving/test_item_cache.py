"""The cache of items against the encoder that it stands in for."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from serving.traffic import GOODS, Desk, shopper

import slatewise
from slatewise.errors import InputError
from slatewise.logs.requests import RankRequest, parse
from slatewise.serving import item_cache
from slatewise.serving.calls import LazyRequest, read_rank
from slatewise.serving.versions import import_model

ODD_ITEMS = [
    {"id": 7},
    {"id": "red-0"},
    {"id": "red-1", "features": {"colour": "blue"}},
    {"id": "new", "features": {"grams": 3.5}},
    {"id": "wrong", "features": {"grams": [1, 2]}},
    {"id": "swapped", "features": {"grams": "heavy", "colour": [1]}},
    {"id": "misspelt", "feature": {}},
    "bare",
]
REQUESTS = st.fixed_dictionaries(
    {
        "user": st.integers(0, 1).map(shopper),
        "items": st.none() | st.lists(st.sampled_from(GOODS * 3 + ODD_ITEMS), max_size=7),
        "exclude": st.lists(st.sampled_from(["red-0", "blue-2", 7, "absent"]), max_size=2),
    }
)


@pytest.fixture(scope="module")
def encoder(shop_model):
    return slatewise.load(shop_model).encoder


def outcome(encode):
    try:
        query = encode()
    except InputError as error:
        return str(error)
    return *query, query.mismatch_count


@given(st.lists(REQUESTS, max_size=12), st.sampled_from([5, 12, 1000]))
def test_the_cache_changes_no_query_and_no_error(encoder, requests, room):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(item_cache, "MOST_ITEMS", room)
        cache = item_cache.ItemCache(encoder)
    for body in [json.dumps(request).encode() for request in requests * 2]:
        lazy = read_rank(body).message
        assert isinstance(lazy, LazyRequest)
        np.testing.assert_equal(
            outcome(lambda: cache.encode(lazy, body, None)),  # noqa: B023
            outcome(lambda: encoder.encode(parse(body, RankRequest))),  # noqa: B023
        )


def test_rank_excludes_an_id_spelled_as_a_float_as_the_model_does(local_store, tmp_path):
    log = pl.DataFrame({"user": ["500.0", "501.0"] * 5, "shown": "101.0 102.0", "clicked": "101.0"})
    slatewise.fit(log).save(tmp_path / "model")
    import_model(local_store, tmp_path / "model")
    reply = Desk(local_store).rank(items=[{"id": "101"}, {"id": "102"}], exclude=["101.0"])
    assert reply["slate"] == ["102"]
