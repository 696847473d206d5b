"""Files that trip up other tools, each beside a clean one with the same content."""

import pytest
from logs.reading_back import CASES, column, read, slates

from slatewise import InputError


def test_the_clean_log():
    log = read(CASES / "clean.csv")
    assert log.summary() == {"rows": 6, "slates": 6, "dropped": {}}
    assert column(log, "clicked") == [["b"], [], ["c"], ["é"], [], ["a"]]
    assert column(log, "shown")[1] == ["d", "a", "é"]
    assert column(log, "reward") == [1.5, 0, 2.25, 0.5, 0, 4]
    assert column(log, "probability") == [0.25, 0.5, 0.125, 0.25, 0.5, 0.25]
    assert len(set(column(log, "person"))) == 3  # 007 is not 7


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("excel.csv", {}),
        ("python-lists.csv", {}),
        ("one-row-per-item.csv", {"slate": "user,time", "position": "position", "clicks": "click"}),
    ],
)
def test_other_spellings_give_the_same_log(name, options):
    log = read(CASES / name, **options)
    assert slates(log) == slates(read(CASES / "clean.csv"))
    assert log.dropped == {}


def test_dirty_rows_are_counted_by_cause():
    log = read(CASES / "dirty.csv")
    causes = (
        "nothing shown",
        "click outside the slate",
        "repeated row",
        "probability outside (0, 1]",
    )
    assert log.summary() == {"rows": 10, "slates": 6, "dropped": dict.fromkeys(causes, 1)}
    assert slates(log) == slates(read(CASES / "clean.csv"))


def test_a_misnamed_probability_is_never_a_silent_one():
    with pytest.raises(InputError, match=r"clean\.csv.*'propensity'.*'reward', 'probability'"):
        read(CASES / "clean.csv", probability="propensity")


def test_read_log_float_ids_match_the_item_table():
    directory = CASES / "float-ids-csv"
    log = read(directory / "log.csv", slate="request", items=directory / "items.csv")
    assert set(log.items["id"]) == {"101", "102", "103", "104"}
    assert log.notes == []
    assert (log.slates, log.dropped) == (12, {"nothing shown": 1})


def test_read_log_null_marker_user_is_anonymous():
    log = read(CASES / "null-token-user/log.tsv")
    assert log.frame["anonymous"].sum() == 20
    assert log.frame.filter(~log.frame["anonymous"])["person"].n_unique() == 2
    assert "'user'" in log.notes[0] and ": 20," in log.notes[0]


def test_read_log_yyyymmdd_times_are_dates():
    log = read(CASES / "yyyymmdd-dates/log.csv")
    assert (log.slates, log.frame["visit"].n_unique()) == (18, 6)


def test_read_log_slate_of_objects_uses_their_ids():
    log = read(CASES / "slate-of-json-objects/log.jsonl", shown="items")
    assert (log.items["id"].to_list(), log.dropped) == (["a", "b", "c"], {})


def test_read_log_part_file_without_extension_is_read():
    assert read(CASES / "extensionless-part-files/log").rows == 6


@pytest.mark.parametrize("pattern", ["", "*", "*/*.parquet", "**"])
def test_read_log_hive_partition_is_a_column(pattern):
    log = read(CASES / "hive-partition-column/log" / pattern, user_features="device")
    assert sorted(column(log, "feature:device")) == ["desktop"] * 3 + ["phone"] * 3


def test_read_log_unused_partition_is_reported():
    assert read(CASES / "hive-partition-column/log").notes == [
        "columns that were not used ('device'): 1"
    ]


def test_read_log_tsv_with_literal_quotes_keeps_them():
    directory = CASES / "tsv-literal-quotes"
    items = read(directory / "log.csv", items=directory / "news.tsv").items.filter("listed")
    assert items["id"].to_list() == ["N1", "N2", "N3"]
    assert items["feature:title"][0] == '"Best day" says the coach'
