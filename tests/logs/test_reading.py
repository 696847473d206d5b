import bz2
import gzip
import json
import lzma

import numpy as np
import pandas as pd
import polars as pl
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from logs.reading_back import column, read, slates

from slatewise import InputError
from slatewise.logs import limits, tables

ROWS = [
    {"user": "007", "time": 1773478800, "shown": ["a", "b"], "clicked": ["b", "a"], "reward": 1.5},
    {"user": "7", "time": 1773478860, "shown": ["é", "a", "c"], "clicked": [], "reward": 0.0},
    {"user": "007", "time": 1773478920, "shown": ["c"], "clicked": ["c"], "reward": -2.0},
]
TEXT = """user,time,shown,clicked,reward
007,1773478800,a b,b a,1.5
7,1773478860,é a c,,0
007,1773478920,c,c,-2
"""
SPREADSHEET = TEXT.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
EXPECTED = slates(read(pl.DataFrame(ROWS)))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def test_several_clicks_all_count_and_absent_columns_are_unknown():
    log = read(pl.DataFrame(ROWS).drop("reward"))
    assert column(log, "clicked") == [["a", "b"], [], ["c"]]
    assert column(log, "reward") == [2, 0, 1]
    assert column(log, "probability") == column(log, "candidates") == [None] * 3


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.csv", TEXT),
        ("log.tsv", TEXT.replace(",", "\t")),
        ("log.csv", f"\ufeffMarch\r\n\r\n{SPREADSHEET};;;;\r\n"),
        ("log.csv", TEXT.replace(",", ", ").replace("user", "USER")),
        ("log.jsonl", "\n".join(map(json.dumps, ROWS))),
        ("log.csv.gz", gzip.compress(TEXT.encode())),
        ("log.csv.bz2", bz2.compress(TEXT.encode())),
        ("log.csv.xz", lzma.compress(TEXT.encode())),
        ("log.csv.zst", zstandard.compress(TEXT.encode())),
    ],
    ids=range(9),
)
def test_text_formats(saved, name, content):
    assert slates(read(saved(content, name))) == EXPECTED


def test_frames_and_parquet(tmp_path):
    frame = pl.DataFrame(ROWS).with_columns(pl.from_epoch("time"))
    frame.write_parquet(tmp_path / "log.parquet")
    sources = frame.lazy(), frame.to_pandas(), pd.DataFrame(ROWS).set_index("user")
    for source in *sources, tmp_path / "log.parquet":
        assert slates(read(source)) == EXPECTED


def test_a_folder_or_a_glob_is_read_in_the_order_of_its_numbers(saved, tmp_path):
    for part in 10, 2, 1:
        saved(f"shown,clicked\nitem{part},\n", f"part-{part}.csv")
    saved("", "_SUCCESS")
    for source in tmp_path, tmp_path / "part-*.csv":
        assert column(read(source), "shown") == [["item1"], ["item2"], ["item10"]]


def test_a_file_with_no_header_and_click_flags(saved):
    log = read(saved("v1\t[3, 4]\t[0, 1]\nv1\t[4, 5]\t[0, 0]\n"), columns="session,shown,clicks")
    assert column(log, "clicked") == [["4"], []]


IDS = st.text("ab07é-_:/.", min_size=1, max_size=3).filter(
    lambda text: text not in ("...", "0.0", "7.0")
)
SPELLINGS = [json.dumps, repr, " ".join, ",".join, ", ".join, "|".join, lambda v: str(np.array(v))]


@given(st.lists(st.lists(IDS, min_size=1, max_size=4), min_size=1, max_size=4), st.data())
def test_lists_in_any_spelling(lists, data):
    cells = [data.draw(st.sampled_from(SPELLINGS))(ids) for ids in lists]
    assert column(read(pl.DataFrame({"shown": cells, "clicked": ""})), "shown") == lists


@given(st.lists(st.text("a \"',|[]\\é", min_size=1, max_size=4), min_size=1, max_size=3))
def test_quoted_ids_may_hold_anything(ids):
    frame = pl.DataFrame({"shown": [json.dumps(ids), repr(ids)], "clicked": ""})
    assert column(read(frame), "shown") == [ids, ids]


def test_a_number_is_the_id_that_it_prints_as(saved):
    text = '{"user": 7, "shown": [7, "007"], "clicked": "7"}\n{"user": "7", "shown": ["7"]}'
    log = read(saved(text, "log.jsonl"))
    assert log.items["id"].to_list() == ["007", "7"]
    assert len(set(column(log, "person"))) == 1
    with_gaps = pd.DataFrame({"shown": [[7, 8], [7, 8]], "clicked": [7, None]})
    assert column(read(with_gaps), "clicked") == [["7"], []]


@pytest.mark.parametrize(
    "times",
    [
        ["2026-03-14T09:00:00Z", "2026-03-14 10:01:00+01:00"],
        ["14/03/2026 09:00", "14/03/2026 09:01"],
        ["3/14/2026 9:00 AM", "3/14/2026 9:01 AM"],
        [1773478800000, 1773478860000],
        [1773478800000000000, 1773478860000000000],
        [20260314090000, 20260314090100],
        [46095.375, 46095.375 + 1 / 1440],
    ],
    ids=str,
)
def test_times(times):
    log = read(pl.DataFrame({"time": times, "shown": "a", "clicked": ""}))
    assert column(log, "time") == [1773478800, 1773478860]


@pytest.mark.parametrize("text", ["-1234.5", "−1 234,5", "(1,234.5)", "1.234,5-", "-１234.5"])
def test_numbers_as_spreadsheets_write_them(text):
    log = read(pl.DataFrame({"reward": [text], "shown": "a", "clicked": ""}))
    assert column(log, "reward") == [-1234.5]


@pytest.mark.parametrize(
    ("name", "cell", "option", "value"),
    [
        ("time", "01/02/1970", {"time_format": "%m/%d/%Y"}, 86_400),
        ("reward", "1,234", {"decimal": ","}, 1.234),
    ],
)
def test_an_ambiguous_cell_asks_for_an_option(name, cell, option, value):
    frame = pl.DataFrame({name: [cell], "shown": "a", "clicked": ""})
    with pytest.raises(InputError, match="--" + next(iter(option)).replace("_", "-")):
        read(frame)
    assert column(read(frame, **option), name) == [value]


def test_every_row_is_used_or_counted(saved):
    bad = {
        "malformed line": 'u,1,"a" b,,0\nu,1,a,,0,surplus',
        "nothing shown": "u,1,[],,0",
        "unreadable list": "u,1,[1 2 ... 9],,0",
        "click outside the slate": "u,1,a,z,0",
        "unreadable time": "u,noon,a,,0",
        "unreadable reward": "u,1,a,,much",
        "repeated row": TEXT.splitlines()[1],
    }
    log = read(saved(TEXT + "\n".join(bad.values())))
    assert log.dropped == dict.fromkeys(bad, 1) | {"malformed line": 2}
    assert log.rows == 11
    assert slates(log) == EXPECTED


def test_equal_rows_that_name_no_user_or_time_are_separate_events():
    assert read(pl.DataFrame({"shown": ["a", "a"], "clicked": ""})).slates == 2


def test_pending_rows_are_left_out():
    log = read(pl.DataFrame(ROWS).with_columns(pending=pl.col("user") == "7"))
    assert (log.slates, log.dropped) == (2, {"pending": 1})


def test_features_are_numbers_categories_or_vectors_with_gaps(saved):
    text = 'shown,clicked,age,zip,taste\na,,31,0150,"[1, 2]"\na,,,8000,\n'
    items = saved("sku;topic\na;sport\nunshown;news\n", "items.csv")
    log = read(saved(text), user_features="age,zip,taste", items=items, item_id="sku")
    assert column(log, "feature:age") == [31, None]
    assert column(log, "feature:zip") == ["0150", "8000"]
    assert column(log, "feature:taste") == [[1, 2], None]
    assert log.items.drop_nulls().select("id", "feature:topic").rows() == [
        ("a", "sport"),
        ("unshown", "news"),
    ]


def test_small_batches_give_the_same_log(saved, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(
        {"page": np.arange(60) // 3, "position": np.arange(60) % 3, "shown": np.arange(60) % 7}
    ).with_columns(click=rng.random(60) < 0.3, reward=1, user=pl.col("page") % 4, time="page")
    path = saved(rows.sample(fraction=1, shuffle=True, seed=0).write_csv())
    options = {"slate": "page", "position": "position", "clicks": "click"}
    whole = slates(read(path, **options))
    assert [row["shown"] for row in whole[:3]] == [
        ["0", "1", "2"],
        ["3", "4", "5"],
        ["6", "0", "1"],
    ]
    assert {row["reward"] for row in whole} == {3}
    monkeypatch.setattr(tables, "BATCH_BYTES", 400)
    assert slates(read(path, **options)) == whole


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("shown,clicked\n", {}, "no usable slates"),
        ("items,clicked\na,\n", {}, "no column 'shown'.*'items', 'clicked'"),
        ("shown\na\n", {}, "no column 'clicked'"),
        ("shown,shown,clicked\na,b,\n", {}, "several columns are called 'shown'"),
        ("shown,clicked\n" + "a b,0 1\n" * 20, {}, "--clicks|click outside"),
        ("shown,clicked,reward\na,a,inf\n", {}, "'reward' holds the reward inf"),
        ("shown,clicked,age\na,a,NaN\n", {"user_features": "age"}, "'age' holds nan"),
        ('{"shown":["a"],"clicked":[],"reward":NaN}', {}, "'reward' holds the reward nan"),
        ('[{"shown": ["a"], "clicked": []}]', {}, "JSON Lines"),
        ("shown,clicked\né,\n".encode("latin-1"), {}, "UTF-8"),
        (b"PAR1 and no more", {}, "cannot be read"),
        ("shown,clicked\n" + "a " * (limits.MAX_SLATE + 1) + ",\n", {}, "the limit is 1,000"),
        ("shown,clicked\n" + "a" * (limits.MAX_ID_LENGTH + 1) + ",\n", {}, "longer than the limit"),
        (
            "shown,clicks\n" + "".join(f"{n},0\n" for n in range(1_001)),
            {"slate": "clicks"},
            "1,000",
        ),
    ],
    ids=range(15),
)
def test_a_refusal_names_the_file_and_the_cause(saved, content, options, message):
    with pytest.raises(InputError, match=rf"log\.csv.*(?:{message})"):
        read(saved(content), **options)


def test_an_endless_row_is_refused(saved, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROW_BYTES", 1_000)
    with pytest.raises(InputError, match="row longer than the limit"):
        read(saved("shown,clicked\n" + "a" * 5_000))


def timed(*rows, **columns):
    frame = pl.DataFrame(rows, ["user", "time"], orient="row")
    return read(frame.with_columns(shown=pl.lit("a"), clicked=pl.lit(""), **columns))


def test_a_long_pause_ends_a_visit_and_the_end_of_the_log_does_not():
    log = timed(("u", 0), ("u", 60), ("u", 5_000), ("v", 9_000), ("v", 9_060))
    assert column(log, "left") == [False, True, True, False, False]
    assert len(set(column(log, "visit"))) == 3


def test_a_session_outlasts_a_pause():
    log = timed(("u", 0), ("u", 5_000), ("v", 90_000), session=pl.lit("same"))
    assert column(log, "left")[:2] == [False, True]
    assert len(set(column(log, "visit"))) == 2
