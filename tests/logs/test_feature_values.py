"""How a feature value is typed, and what a value that does not fit becomes."""

import json

import numpy as np
import polars as pl
import pytest
from logs.reading_back import read

from slatewise import InputError
from slatewise.agent import Agent
from slatewise.logs import tables
from slatewise.logs.encoder import encoder_of
from slatewise.logs.experience import encode_log
from slatewise.logs.feature_budget import FeatureUsage, select_features
from slatewise.logs.requests import Item, RankRequest, User
from slatewise.logs.vocabulary import build_encoder, covers


def read_json_features(feature_maps):
    texts = list(map(json.dumps, feature_maps))
    return read(pl.DataFrame({"shown": "a b", "clicked": "a", "user_features": texts}))


def encode_user(encoder, **features):
    return encoder.encode(RankRequest(user=User(features=features)))


def get_field_types(fields):
    return [(field.name, type(field).__name__) for field in fields]


@pytest.mark.parametrize(
    ("cells", "spellings"),
    [
        (["true", "false"], [True, "true", "True", 1, "1"]),
        (["true", "maybe", "never"], [True, "true", "TRUE"]),
        (["5.1", "6.2", "7.3"], [5.1, "5.1"]),
        (["5.1", "beta", "alpha"], [5.1, "5.1"]),
        (["7.0", "8.0", "9.0"], [7, 7.0, "7", "7.0", [7]]),
        (["7.0", "beta", "alpha"], [7, 7.0, "7", "7.0"]),
        ([" phone ", "desktop"], ["phone", " phone "]),
    ],
)
def test_request_for_a_csv_model_encodes_each_spelling_as_the_cell(tmp_path, cells, spellings):
    path = tmp_path / "log.csv"
    path.write_text("shown,clicked,x\n" + "".join(f"a b,a,{cell}\n" for cell in cells * 10))
    log = read(path, user_features="x")
    encoder = build_encoder(log)
    expected = encode_log(encoder, log).transitions.users.at([log.frame["row"].index_of(0)])
    assert expected.values.any()
    for spelling in spellings:
        query = encode_user(encoder, x=spelling)
        np.testing.assert_equal((*query.users, query.mismatch_count), (*expected, 0))


@pytest.mark.parametrize(
    ("learned", "mismatches"),
    [
        ([1, 2, 3], ["NaN", "word", "12|7", [1, 2], [], 1e300, 10**400]),
        (["x", "y"], [[1], [1, 2]]),
        ([[1, 2], [3, 4]], [1, "1 2", [1, 2, 3], [1e300, 1]]),
    ],
)
def test_request_with_a_mismatched_value_treats_it_as_missing_and_counts_it(learned, mismatches):
    encoder = build_encoder(read_json_features([{"x": value} for value in learned * 10]))
    for value in mismatches:
        query = encode_user(encoder, x=value)
        np.testing.assert_equal(
            (*query.users, query.mismatch_count), (*encode_user(encoder).users, 1)
        )


@pytest.mark.parametrize("vector", [None, [1.0], "word", [1e300, 1]])
def test_trained_encoder_without_a_fitting_vector_refuses_the_request(vector):
    request = RankRequest(user=User(features={"vector": vector}), items=[])
    with pytest.raises(InputError, match="each user needs the feature 'vector', a list of 2"):
        encoder_of(Agent(2, 3, 2)).encode(request)


def test_json_feature_with_an_outlier_in_its_own_batch_keeps_its_type(monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", 10)
    usual = [{"x": index / 7, "v": [index, 1]} for index in range(30)]
    log = read_json_features([*usual, {"x": "NaN", "v": [1, 2, 3], "object": {"a": 1}}])
    fields = build_encoder(log).schema.user_fields
    assert [(field.name, field.size) for field in fields] == [("x", 1), ("v", 2)]
    assert [note.split(" ")[0] for note in log.notes] == ["1", "1", "1"]


def test_struct_feature_of_strings_stays_a_category():
    frame = pl.DataFrame({"shown": "a", "clicked": "a", "user_features": [{"x": "5.1", "y": 0.5}]})
    fields = build_encoder(read(frame)).schema.user_fields
    assert get_field_types(fields) == [("x", "Category"), ("y", "Numbers")]


def test_item_feature_described_once_and_then_named_is_used():
    described = json.dumps([{"id": "a", "features": {"v": [0.5] * 500}}])
    frame = pl.DataFrame({"shown": "a", "clicked": "a", "item_features": [described] + ["[]"] * 99})
    encoder = build_encoder(read(frame))
    assert [field.size for field in encoder.schema.item_fields] == [500]
    assert encoder.encode(RankRequest(items=[Item("a", {"v": "word"})])).mismatch_count == 1


def test_covers_with_a_changed_type_is_false_only_if_most_values_changed():
    encoder = build_encoder(read_json_features([{"x": 0.5}] * 20))
    assert covers(encoder, read_json_features([{"x": 0.5}] * 20 + [{"x": "word", "new": 1}]))
    assert not covers(encoder, read_json_features([{"x": 0.5}] + [{"x": "word"}] * 20))


def test_select_features_over_the_limits_prefers_those_of_most_events():
    usages = {
        "second": FeatureUsage(900, 5_000),
        "first": FeatureUsage(1_000, 5_000),
        "rare and wide": FeatureUsage(5, 300),
        "rare": FeatureUsage(5, 200),
        "rarer": FeatureUsage(4, 200),
    }
    assert select_features(usages, 1_000, rare_width=256) == ["first", "rare"]


def test_encode_log_with_new_items_in_the_item_table_uses_their_features():
    def read_with_items(ids):
        items = pl.DataFrame({"id": ids, "price": [1.5, 9.5], "topic": ["x", "y"]})
        return read(pl.DataFrame({"shown": [ids] * 5, "clicked": ids[0]}), items=items)

    encoder = build_encoder(read_with_items(["a", "b"]))
    steps = encode_log(encoder, read_with_items(["c", "d"])).transitions
    np.testing.assert_equal(steps.items.values[steps.shown[0]], encoder.catalogue.values[:2])


def test_encode_log_for_a_trained_model_with_items_described_once_uses_their_vectors():
    described = json.dumps([{"id": "a", "features": {"vector": [1, 2]}}])
    frame = pl.DataFrame({"shown": "a", "clicked": "a", "item_features": [described, "[]"]})
    steps = encode_log(encoder_of(Agent(0, 2, 1)), read(frame)).transitions
    assert steps.items.values[steps.shown[:, 0]].tolist() == [[1, 2], [1, 2]]
