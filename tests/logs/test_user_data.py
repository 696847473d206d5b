"""What an encoder keeps of one user's category values, and how it is deleted."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
from logs.reading_back import read

from slatewise.logs.encoder import Encoder
from slatewise.logs.experience import encode_log
from slatewise.logs.labels import hash_text
from slatewise.logs.pools import with_pools
from slatewise.logs.requests import Item, RankRequest, User
from slatewise.logs.vocabulary import build_encoder, grow_encoder


def make_log(users):
    """Each user has an e-mail address, a phone number and an item tag of their own."""
    rows = [
        {
            "user": user,
            "shown": [f"item-{index}", "common"],
            "clicked": "common",
            "user_features": json.dumps(
                {
                    "email": f"{user}@example.org",
                    "device": "tablet",
                    "phone": 4915112345678 + index**9,
                }
            ),
            "item_features": json.dumps(
                [
                    {"id": f"item-{index}", "features": {"tag": f"for {user}"}},
                    {"id": f"other-{index}", "features": {"tag": f"for {user}"}},
                    {"id": "common", "features": {"tag": "for everyone"}},
                ]
            ),
        }
        for index, user in enumerate(users)
    ]
    return read(pl.DataFrame(rows * 5))


LOG = make_log([f"user-{index}" for index in range(7)])
ENCODER = build_encoder(LOG)
ENCODER = replace(ENCODER, known=encode_log(ENCODER, LOG).histories)


def is_known(encoder, **features):
    """Whether these features change the encoding of a new user or a new item."""
    given, absent = (
        encoder.encode(RankRequest(user=User(features=each), items=[Item("new", each)]))
        for each in (features, {})
    )
    pairs = zip((*given.users, *given.items), (*absent.users, *absent.items), strict=True)
    return not all(np.array_equal(*pair) for pair in pairs)


def serialize(encoder):
    header, arrays = encoder.to_state()
    return json.dumps(header).encode() + b"".join(array.tobytes() for array in arrays.values())


def contains_hash(encoder, text):
    value_hash, saved = hash_text(text), serialize(encoder)
    return str(value_hash).encode() in saved or np.int64(value_hash).tobytes() in saved


def test_saved_encoder_with_rare_values_uses_them_but_holds_no_plain_text():
    restored = Encoder.from_state(*ENCODER.to_state())
    assert is_known(restored, email="user-3@example.org") and is_known(restored, tag="for user-3")
    for text in b"user-3", b"example.org", str(4915112345678 + 3**9).encode():
        assert text not in serialize(ENCODER)


def test_forget_one_user_deletes_only_their_values():
    encoder = Encoder.from_state(*ENCODER.to_state()).forget("user-3")
    for text in "user-3", "user-3@example.org", "for user-3":
        assert contains_hash(ENCODER, text) and not contains_hash(encoder, text)
    assert not is_known(encoder, email="user-3@example.org")
    assert is_known(encoder, email="user-2@example.org") and is_known(encoder, tag="for user-2")
    assert is_known(encoder, device="tablet") and is_known(encoder, tag="for everyone")
    assert not encoder.catalogue.values[encoder.rows["item-3"]].any()
    assert encoder.catalogue.tokens[encoder.rows["item-3"], 0] == 0
    assert (encoder.lineage, encoder.user_width) == (ENCODER.lineage, ENCODER.user_width)


def test_forget_an_unknown_user_changes_nothing():
    assert serialize(ENCODER.forget("tablet")) == serialize(ENCODER)


def test_without_user_data_keeps_only_common_values():
    encoder = ENCODER.without_user_data()
    for text in "user-3", "user-3@example.org", "for user-3":
        assert not contains_hash(encoder, text)
    assert is_known(encoder, device="tablet") and is_known(encoder, tag="for everyone")


def test_grown_encoder_counts_the_users_of_a_value_across_logs():
    encoder = build_encoder(make_log(["a", "b", "c"]))
    assert not is_known(encoder.without_user_data(), device="tablet")
    assert is_known(encoder.forget("a"), device="tablet")
    for users in ["d", "e"], ["f"]:
        encoder = grow_encoder(encoder, make_log(users))
        assert is_known(encoder.without_user_data(), device="tablet")
    assert is_known(encoder, email="f@example.org")
    assert not is_known(encoder.forget("f"), email="f@example.org")


def test_forget_with_pools_deletes_the_pool_of_their_query():
    queries = [f"query-{index % 50}" for index in range(300)] + ["private"]
    frame = pl.DataFrame({"query": queries, "shown": [[query] for query in queries], "clicked": ""})
    log = read(frame.with_row_index("user"), user_features="query")
    encoder = with_pools(build_encoder(log), log, 1)
    assert encoder.encode(RankRequest(user=User(features={"query": "private"}))).ids == ["private"]
    for cleaned in encoder.forget("300"), encoder.without_user_data():
        assert len(cleaned.pools.contexts) == 50 and not contains_hash(cleaned, "private")
