"""A store as a log."""

import csv
import json
import math
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from logs.reading_back import slates
from polars.testing import assert_frame_equal
from serving.traffic import GOODS, Desk, shopper

import slatewise
from slatewise.errors import InputError
from slatewise.logs.labels import labels, mix
from slatewise.logs.limits import MAX_ID_LENGTH
from slatewise.logs.reading import read_log
from slatewise.probabilities import MIN_PROBABILITY
from slatewise.serving import export as exporting
from slatewise.serving.calls import read_rank
from slatewise.serving.export import export
from slatewise.serving.store import Store
from slatewise.serving.tables import events, key_of
from slatewise.serving.window import read_window

AWKWARD_IDS = ["007", "a,b", 'say "hi"', "x|y z", "line\nbreak", "[1]"]
FORMATS = ["parquet", "csv", "tsv", "jsonl"]
SPECIAL_IDS = [
    *AWKWARD_IDS,
    *("=1+1", "+1", "-1", "@a", "\t=1", "\r=1", "'=1", "'", '"', "\\", " a ", " ", "a\r\nb", "\0"),
    *("101.0", "101", "1e+05", "NULL", "null", "NA", "nan", "\\N", "a ... b", '{"id": 1}', "Total"),
    *("\u00e9", "e\u0301", "\ufeffa", "user", "x" * MAX_ID_LENGTH),
]
IDS = st.sampled_from(SPECIAL_IDS) | st.text(min_size=1, max_size=6) | st.integers()


@pytest.fixture
def busy(local_store, end_waits):
    """Sixty-two settled decisions, and one inside its wait."""
    desk = Desk(local_store)
    desk.shop(list(range(20)) * 3)
    odd = desk.rank(user={"id": "007"}, items=[{"id": each} for each in AWKWARD_IDS], k=6)
    desk.feedback(odd["event_id"], clicked=["a,b"], reward=-2.5, left=True)
    spread_out = json.dumps({"user": shopper(3), "items": GOODS}, indent=2).encode()
    desk.ledger.answer([read_rank(spread_out)], desk.decider, desk.controls)
    end_waits(local_store)
    desk.rank()
    return local_store


@pytest.mark.parametrize("name", ["log.csv", "log.tsv.gz", "log.jsonl"])
def test_every_format_reads_back_as_the_same_log(busy, tmp_path, monkeypatch, name):
    monkeypatch.setattr(exporting, "_CHUNK_BYTES", 50_000)
    logs = []
    for file in (tmp_path / "log.parquet", tmp_path / name):
        assert export(busy, file) == {"rows": 63, "pending": 1}
        logs.append(log := read_log(file))
        assert (log.slates, sum(log.dropped.values())) == (62, 1)
        assert set(log.items["id"]) == {*AWKWARD_IDS, *(good["id"] for good in GOODS)}
        assert log.frame["reward"].min() == -2.5 and not log.frame["probability"].has_nulls()
    assert_frame_equal(*(log.frame.drop("shown", "candidates") for log in logs))
    shown = [log.items["id"].gather(log.frame["shown"].explode()).to_list() for log in logs]
    assert shown[0] == shown[1]


def test_evaluate_reads_an_export_with_no_options(
    local_store, shop_model, end_waits, command, tmp_path
):
    clicked = Desk(local_store).shop([1000 + number % 500 for number in range(2000)])
    end_waits(local_store)
    log = tmp_path / "log.parquet"
    done = command("export", "--store", local_store.name, "--out", log, "--json")
    assert done.json["rows"] == 2000
    result = slatewise.evaluate(shop_model, log=log)
    assert result["logging_policy"]["reward_per_slate"]["estimate"] == pytest.approx(clicked)
    assert result["reward_per_slate"]["estimate"] > clicked


def test_an_empty_store_exports_its_columns_and_a_wrong_name_is_refused(local_store, tmp_path):
    assert export(local_store, tmp_path / "log.csv")["rows"] == 0
    assert (tmp_path / "log.csv").read_text().startswith("event_id,user,session,time,shown")
    with pytest.raises(InputError, match=r"\.parquet"):
        export(local_store, tmp_path / "log.xlsx")


def read_all_formats(store, directory):
    """The log that a refit reads, and the log of each export format."""
    paths = [Path(directory) / f"log.{extension}" for extension in FORMATS]
    for path in paths:
        export(store, path)
    return [read_window(store, 0, store.settled_time()).log, *map(read_log, paths)]


@given(st.lists(IDS, min_size=1, max_size=4, unique_by=str))
@example(SPECIAL_IDS)
@example([10**30])
@settings(max_examples=15)
def test_export_accepted_ids_are_read_back_exactly(end_waits, ids):
    with (
        tempfile.TemporaryDirectory() as directory,
        Store(Path(directory) / "store", create=True) as store,
    ):
        client, replies = Desk(store), []
        items = [{"id": each, "features": {"size": index}} for index, each in enumerate(ids)]
        for each in ids:
            user = {"id": each, "session": each}
            replies.append(client.rank(event_id=each, user=user, items=items, k=len(ids)))
            assert isinstance(client.feedback(each, clicked=[each]), dict)
        end_waits(store)
        logs = read_all_formats(store, directory)
    texts = list(map(str, ids))
    expected = [
        (label, mix(label, label)[0], reply["slate"], [text], sorted(texts))
        for text, label, reply in zip(texts, labels(texts), replies, strict=True)
    ]
    names = "person", "visit", "shown", "clicked", "candidates"
    for log in logs:
        assert [tuple(row[name] for name in names) for row in slates(log)] == expected
        sizes = log.items.select("id", "feature:size").drop_nulls().rows()
        assert dict(sizes) == {text: index for index, text in enumerate(texts)}
        assert log.dropped == {}


@pytest.mark.parametrize(("extension", "separator"), [("csv", ","), ("tsv", "\t")])
def test_export_formula_ids_are_text_cells(local_store, tmp_path, extension, separator):
    client = Desk(local_store)
    for each in SPECIAL_IDS:
        client.rank(event_id=each, user={"id": each, "session": each}, items=[{"id": each}])
    export(local_store, path := tmp_path / f"log.{extension}")
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=separator))
    assert "'=1+1" in [row["user"] for row in rows]
    assert len({row["event_id"] for row in rows}) == len(SPECIAL_IDS)
    cells = [cell.lstrip() for row in rows for cell in row.values()]
    assert [cell for cell in cells if cell.startswith(tuple("=+-@"))] == []


def test_export_tiny_and_underflowed_probabilities_keep_their_rows(
    local_store, end_waits, tmp_path
):
    stored = [
        {"probability": MIN_PROBABILITY, "log_probability": -757.5},
        {"probability": 0.0},
        {"probability": 0.25},
    ]
    for fields in stored:
        reply = Desk(local_store).rank() | fields
        update = events.update().where(events.c.key == key_of(reply["event_id"]))
        with local_store.writing() as (connection, _):
            connection.execute(update.values(reply=msgspec.json.encode(reply)))
    end_waits(local_store)
    for log in read_all_formats(local_store, tmp_path):
        actual = [(row["probability"], row["log_probability"]) for row in slates(log)]
        assert actual == [(MIN_PROBABILITY, -757.5), (None, None), (0.25, math.log(0.25))]
        assert log.notes == []
