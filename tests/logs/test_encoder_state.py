"""The saved form of an encoder, and the migration of format 1."""

import json

import numpy as np
import pytest
from logs.reading_back import read
from logs.shop import OPTIONS, shop_log

from slatewise import InputError
from slatewise.logs.encoder import Encoder
from slatewise.logs.encoder_state import compute_lineage
from slatewise.logs.requests import RankRequest, User
from slatewise.logs.vocabulary import build_encoder

ENCODER = build_encoder(read(shop_log(50), **OPTIONS))
FORMAT_1_HEADER = {
    "lineage": "0123456789abcdef",
    "user_fields": [
        {
            "type": "category",
            "name": "login",
            "levels": [],
            "tokens": {"alice": 1, "bob@example.org": 2, "7.0": 3, "7": 4},
        }
    ],
    "item_fields": [],
    "ids": ["a"],
    "vocabulary": 5,
    "recent": 0,
    "averages": False,
    "pooled_by": None,
    "smallest_pool": 0,
    "version": 1,
}
FORMAT_1_ARRAYS = {
    "values": np.zeros((2, 1), np.float32),
    "tokens": np.zeros((2, 1), np.int32),
    "showings": np.ones(1, np.int64),
    "centre": np.zeros(1, np.float32),
    "basis": np.zeros((1, 0), np.float32),
    "people": np.zeros(0, np.int64),
    "states": np.zeros((0, 0), np.uint8),
    "times": np.zeros(0),
    "contexts": np.zeros(0, np.int64),
    "rows": np.zeros(0, np.int32),
}


def get_tokens(encoder):
    logins = FORMAT_1_HEADER["user_fields"][0]["tokens"]
    requests = [RankRequest(user=User(features={"login": login})) for login in logins]
    return [encoder.encode(request).users.tokens.item() for request in requests]


def test_state_after_a_round_trip_is_unchanged():
    header, arrays = ENCODER.to_state()
    restored = Encoder.from_state(json.loads(json.dumps(header)), arrays)
    assert restored.schema == ENCODER.schema
    np.testing.assert_equal(restored.to_state(), (header, arrays))


def test_state_with_a_missing_key_is_refused_by_name():
    header, arrays = ENCODER.to_state()
    for key in [*header, *arrays]:
        parts = ({name: part[name] for name in part if name != key} for part in (header, arrays))
        with pytest.raises(InputError, match=f"lacks the key '{key}'"):
            Encoder.from_state(*parts)


def test_format_1_state_keeps_its_tokens_and_lineage_and_loses_its_plain_text():
    encoder = Encoder.from_state(FORMAT_1_HEADER, FORMAT_1_ARRAYS)
    assert (get_tokens(encoder), encoder.lineage) == ([1, 2, 3, 4], "0123456789abcdef")
    assert "bob" not in json.dumps(encoder.to_state()[0])
    assert get_tokens(encoder.forget("alice")) == [0, 2, 3, 4]
    assert get_tokens(encoder.without_user_data()) == [0, 0, 0, 0]


def test_lineage_of_a_fixed_encoder_is_fixed():
    assert (
        compute_lineage(Encoder.from_state(FORMAT_1_HEADER, FORMAT_1_ARRAYS)) == "de7002a0aa4513d8"
    )
