"""Arrays and ids as the input of a model that was fitted to a log."""

import numpy as np
import pytest
from logs.reading_back import read
from logs.shop import ITEMS, OPTIONS, shop_log

from slatewise.errors import InputError
from slatewise.logs.observations import Observations
from slatewise.logs.requests import RankRequest, User
from slatewise.logs.vocabulary import build_encoder

ENCODER = build_encoder(read(shop_log(200), **OPTIONS))


def assert_features_equal(actual, expected):
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-6)
    np.testing.assert_array_equal(actual.tokens, expected.tokens)


@pytest.mark.parametrize("row", [["phone", 31], ["tablet", None], [None, np.float32(20.5)]])
def test_encode_user_with_a_category_matches_the_request(row):
    features = {"device": row[0], "age": row[1] and float(row[1])}
    expected = ENCODER.encode(RankRequest(user=User(features=features))).users
    assert_features_equal(Observations(ENCODER).encode_user("user", row, None), expected)


def test_items_by_id_and_by_features_are_the_catalogues_rows():
    observations, expected = Observations(ENCODER), ENCODER.items(ITEMS["id"], lambda field: None)
    assert_features_equal(observations.items(ITEMS["id"].to_list(), 2), expected)
    assert_features_equal(observations.items(ITEMS.drop("id").rows(), 2), expected)
    assert_features_equal(observations.items(np.array([7]), 2), expected.at([1]))


def test_items_with_features_that_several_share_are_one_of_those_items():
    encoder = build_encoder(read(shop_log(200), items=ITEMS.select("id", "topic")))
    items = Observations(encoder).items([["sport"], ["news"]], 2)
    for topic, token in zip(["sport", "news"], items.tokens[:, -1], strict=True):
        group = encoder.items(ITEMS.filter(topic=topic)["id"].to_list(), lambda field: None)
        assert token > 0
        assert token in group.tokens[:, -1]
    assert (items.values[0] != items.values[1]).any()


@pytest.mark.parametrize(
    ("user", "message"),
    [(["phone"], "a row holds device, age"), (["phone", "old"], "'age' must be an array")],
)
def test_encode_user_invalid_row_raises(user, message):
    with pytest.raises(InputError, match=message):
        Observations(ENCODER).encode_user("user", user, None)


def test_items_that_are_neither_rows_nor_ids_raise():
    with pytest.raises(InputError, match="ids as text or integers"):
        Observations(ENCODER).items([0.5, 1.5], 2)
