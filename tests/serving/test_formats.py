"""Stores of every released format still open. To add the current format's, run this file."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving.servers import exported
from serving.traffic import GOODS, Desk, shopper
from sqlalchemy import MetaData, inspect, select, text

from slatewise.errors import InputError
from slatewise.serving import databases, model_files
from slatewise.serving.refitting import refit_if_due
from slatewise.serving.store import Store
from slatewise.serving.tables import FORMAT, controls, models
from slatewise.serving.versions import list_versions, load_version

STORES = Path(__file__).parent / "stores"
LAST = {"event_id": "last", "user": shopper(1), "items": None, "exclude": ["blue-0"]}


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_store_of_each_format_opens_whole(number, tmp_path):
    location = shutil.copytree(STORES / f"format-{number}", tmp_path / "store")
    *rows, last = exported(location)
    assert len(rows) == 60 and all(row["item_features"] == GOODS for row in rows)
    assert all(row["probability"] == pytest.approx(1 / 72) for row in rows)
    assert (last["event_id"], last["user"], last["model"]) == ("last", "shopper-1", "1")
    assert (last["reward"], last["left"], len(last["candidates"])) == (2.5, True, 8)
    with Store(location) as store:
        assert [version.outcome for version in list_versions(store)] == ["promoted"]
        desk = Desk(store)
        assert (desk.controls.serving, desk.controls.holdout) == (1, 0.25)
        assert desk.rank(**LAST)["slate"] == last["shown"]
        assert desk.rank(**LAST | {"event_id": "again"})["slate"] == last["shown"]


@pytest.fixture
def format_1_store(location, tmp_path):
    """The format 1 fixture, copied table by table into each kind of database."""
    source = databases.connect(shutil.copytree(STORES / "format-1", tmp_path / "source"), False)
    target, schema = databases.connect(location, True), MetaData()
    schema.reflect(source.engine)
    for table in schema.sorted_tables:
        for column in table.c:
            column.type, column.autoincrement = column.type.as_generic(), False
    with source.engine.connect() as reader, target.engine.begin() as writer:
        schema.create_all(writer)
        for table in schema.sorted_tables:
            writer.execute(
                table.insert(), list(map(dict, reader.execute(table.select()).mappings()))
            )
        model_file = reader.scalar(select(schema.tables[models.name].c.data))
    yield target, model_file
    source.engine.dispose()
    target.engine.dispose()


def test_migration_concurrent_openers_keep_events_and_model(
    format_1_store, location, tmp_path, monkeypatch
):
    monkeypatch.setattr(model_files, "CHUNK_BYTES", 10_000)
    _, expected_file = format_1_store
    with ThreadPoolExecutor() as pool:
        exports = list(pool.map(exported, [location] * 3))
    assert exports == [exported(tmp_path / "source")] * 3 and len(exports[0]) == 61
    with Store(location) as store, store.reading() as connection:
        assert model_files.read_model_file(connection, 1) == expected_file
        assert store.controls().format == FORMAT
        assert Desk(store).rank(**LAST | {"event_id": "again"})["slate"] == exports[0][-1]["shown"]


def test_migration_fails_midway_leaves_format_1(format_1_store, location, monkeypatch):
    database, expected_file = format_1_store
    table_names = inspect(database.engine).get_table_names()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(models, "create", lambda _: 1 / 0)  # the old table is already dropped
        Store(location)
    assert sorted(inspect(database.engine).get_table_names()) == sorted(table_names)
    with database.engine.connect() as connection:
        assert connection.scalar(select(controls.c.format)) == 1
        assert connection.scalar(text(f"SELECT data FROM {models.name}")) == expected_file
    assert len(exported(location)) == 61


def test_load_version_format_1_model_has_not_learned_later_events(tmp_path):
    location = shutil.copytree(STORES / "format-1", tmp_path / "store")
    *learned, later = exported(location)
    with Store(location) as store:
        start_time, end_time = load_version(store, 1).served_time_span
    assert start_time <= learned[0]["time"] and learned[-1]["time"] <= end_time < later["time"]


def test_a_newer_format_is_refused(store, location):
    with store.writing() as (connection, _):
        connection.execute(controls.update().values(format=FORMAT + 1))
        models.drop(connection)
    with pytest.raises(InputError, match=rf"format {FORMAT + 1}.*upgrade"):
        Store(location, create=True)


if __name__ == "__main__":  # PYTHONPATH=tests python tests/serving/test_formats.py
    folder = STORES / f"format-{FORMAT}"
    folder.mkdir(parents=True)
    with Store(folder, create=True) as made:
        Desk(made, wait=2).shop(list(range(20)) * 3)
        time.sleep(2)
        refit_if_due(made, 0)
        made.set_controls(holdout=0.25, explore_share=0.0)
        Desk(made).rank(**LAST)
        Desk(made).feedback("last", reward=2.5, left=True)
    (folder / "refit.lock").unlink(missing_ok=True)
