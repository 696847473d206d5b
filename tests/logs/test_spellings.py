"""A value means the same in every file, in a request, and in a log that a model is evaluated on."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from logs.reading_back import column, read

from slatewise.logs import tables
from slatewise.logs.encoder import Encoder
from slatewise.logs.experience import encode_log
from slatewise.logs.fingerprints import fingerprints, fitted_rows
from slatewise.logs.model_hints import build_hints
from slatewise.logs.observations import Observations
from slatewise.logs.reading import read_log
from slatewise.logs.requests import Item, RankRequest, User
from slatewise.logs.vocabulary import build_encoder, grow_encoder

MARCH_4, MARCH_14 = 1772582400, 1773446400
FLOAT_IDS = pl.DataFrame(
    {"user": ["500.0", "501.0"] * 5, "shown": "101.0 102.0", "clicked": "101.0"}
)
EXACT_FLOAT_IDS = FLOAT_IDS.with_columns(
    pl.col("shown", "clicked").str.split(" "), id_encoding=pl.lit("exact")
)


def build_frame(**columns):
    return pl.DataFrame({"shown": "a b", "clicked": "a"} | columns)


def read_feature(values, **options):
    return read(build_frame(x=values), user_features="x", **options)


def build_fitted_encoder(log):
    encoder = build_encoder(log)
    known, row_hashes = encode_log(encoder, log)[1], fingerprints(log, np.ones(log.slates, bool))
    return Encoder.from_state(*replace(encoder, known=known, fingerprints=row_hashes).to_state())


def encode_user(encoder, value):
    return encoder.encode(RankRequest(user=User(features={"x": value})))


@pytest.mark.parametrize(
    "values",
    [
        [date(2026, 3, 4), date(2026, 3, 14)],
        ["2026-03-04", "2026-03-14"],
        ["2026-03-04T01:00:00+01:00", "2026-03-14 00:00:00 UTC"],
        ["2026/03/04", "2026/03/14 00:00"],
        ["04/03/2026", "14/03/2026"],
        ["3/4/26 12:00 AM", "3/14/2026 12:00:00 AM"],
        ["4.3.2026", "14.03.2026"],
        ["4 Mar 2026", "Mar 14, 2026"],
        ["4 March 2026", "March 14, 2026"],
    ],
)
def test_date_feature_in_any_format_is_epoch_seconds(monkeypatch, values):
    monkeypatch.setattr(tables, "BATCH_ROWS", 1)
    assert column(read_feature(values), "feature:x") == [MARCH_4, MARCH_14]


def test_date_feature_as_serial_numbers_encodes_like_dates():
    dates, serials = ["2026-03-04", "2026-03-14", "2026-05-01"], [46085, 46095, 46143]
    logs = read_feature(dates * 5), read_feature(serials * 5)
    users = [encode_log(build_encoder(log), log).transitions.users for log in logs]
    np.testing.assert_allclose(users[0].values, users[1].values, atol=5e-3)
    np.testing.assert_array_equal(users[0].tokens, users[1].tokens)


def test_date_feature_given_a_serial_number_encodes_as_that_date():
    encoder = build_encoder(read_feature(["2026-03-04", "2026-03-14", "2026-05-01"] * 5))
    np.testing.assert_equal(
        encode_user(encoder, 46095).users, encode_user(encoder, "2026-03-14").users
    )


def test_date_feature_with_ambiguous_order_needs_time_format():
    values = ["04/03/2026", "05/03/2026"]
    assert "may be day/month or month/day" in read_feature(values).notes[0]
    assert column(read_feature(values, time_format="%d/%m/%Y"), "feature:x")[0] == MARCH_4


def test_date_feature_in_json_stays_a_category():
    log = read(build_frame(user_features=['{"x": "2026-03-04"}']))
    assert column(log, "feature:x") == ["2026-03-04"]


@pytest.mark.parametrize(
    "values",
    [
        ["$1.5", "$1,200.25", "-$2", "($3)"],
        ["1,5 €", "1.200 €", "1 300,25 €"],
        ["1.200", "1,5", "3"],
        ["25%", "12.5 %"],
        ["1 kg", "2 kg", "3kg"],
        ["12,5 kr", "5 kr"],
        ["04/03/2026", "14/03/2026", "15/03/2026"],
        ["03/04/2026 1:30 PM", "03/14/2026 2:00 AM"],
        [date(2026, 3, 4), date(2026, 3, 14)],
        ["7.00", "1e+05", "beta", "alpha", "gamma"],
        ["e\u0301", "\u00e9", "a"],
    ],
)
def test_request_with_the_spelling_of_the_file_encodes_as_its_row(values):
    log = read_feature(values * 10)
    encoder = build_fitted_encoder(log)
    users = encode_log(encoder, log).transitions.users
    assert (log.frame["feature:x"].dtype == pl.String) == (values[-1] in ("gamma", "a"))
    for row, value in enumerate(values):
        expected, query = (
            users.at([log.frame["row"].index_of(row)]),
            encode_user(encoder, str(value)),
        )
        np.testing.assert_equal((*query.users, query.mismatch_count), (*expected, 0))
        np.testing.assert_equal(Observations(encoder).encode_user("user", [value], None), expected)


def test_request_in_another_currency_is_counted_as_missing():
    assert encode_user(build_encoder(read_feature(["$1", "$2"])), "€2").mismatch_count == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("shown;clicked;reward;x\na;a;1.200;1,5", 1200),
        ('shown,clicked,reward,x\na,a,"1,200",1.5', 1200),
        ('shown,clicked,reward,x\na,a,1.200,"1,5"', 1.2),
    ],
)
def test_decimal_mark_of_one_column_decides_the_others(tmp_path, text, expected):
    (tmp_path / "log.csv").write_text(text)
    assert column(read(tmp_path / "log.csv", user_features="x"), "reward") == [expected]


def test_item_table_with_decimal_commas_and_a_counted_total_is_read(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text("id;price;stock\na;1,5;1.200\nb;2;3\nTotal (2 items);3,5;1.203")
    assert read(build_frame(), items=path).items["feature:stock"].drop_nulls().to_list() == [
        1200,
        3,
    ]


def test_date_feature_with_mysql_null_dates_has_missing_values():
    assert column(read_feature(["2026-03-04", "0000-00-00"]), "feature:x") == [MARCH_4, None]


def test_time_as_whole_serial_numbers_is_dates():
    frame = build_frame(time=[46085, 46095])
    assert column(read(frame), "time") == [MARCH_4, MARCH_14]
    assert column(read(frame, time_format="%s"), "time") == [46085, 46095]


def test_time_counter_in_the_range_of_serial_numbers_stays_in_seconds():
    assert column(read(build_frame(time=[40_000, 45_000])), "time") == [40_000, 45_000]


def test_request_with_float_ids_finds_the_items_and_the_user():
    encoder = build_fitted_encoder(read(FLOAT_IDS))
    query = encoder.encode(RankRequest(items=[Item("101.0"), Item("102")], exclude=["101"]))
    assert (query.ids, query.mask.tolist()) == (["101.0", "102"], [[False, True]])
    np.testing.assert_equal(query.items, encoder.catalogue.at([0, 1]))
    assert encoder.encode(RankRequest(exclude=["102.0"])).mask.tolist() == [[True, False]]
    assert encoder.resolve_person("500.0", None) in encoder.known
    assert len(encoder.forget("500.0").known) == 1


def test_resolve_item_ids_among_version_numbers_keeps_the_spelling():
    assert build_encoder(read(build_frame(shown=["a 1 1.1"]))).resolve_item_ids(["1.0"]) == ["1.0"]


def test_grow_encoder_with_float_spellings_adds_no_item():
    assert grow_encoder(build_encoder(read(FLOAT_IDS)), read(EXACT_FLOAT_IDS)).ids == ["101", "102"]


def test_read_log_for_a_model_with_float_ids_recognizes_its_rows():
    encoder = build_fitted_encoder(read(EXACT_FLOAT_IDS))  # the ids of a format 1 model
    log = read_log(FLOAT_IDS, hints=build_hints(encoder))
    assert log.items["id"].to_list() == ["101.0", "102.0"]
    assert fitted_rows(encoder, log).all()


@pytest.mark.parametrize("value", ["$1.5", "2026-03-04", "1.10"])
def test_read_log_for_a_model_with_a_category_keeps_its_text(value):
    encoder = build_encoder(read_feature([value, "word"] * 5))
    log = read_log(build_frame(x=[value]), hints=build_hints(encoder))
    assert column(log, "feature:x") == [value]
