"""Model files in a store, and which versions are kept."""

from serving.traffic import Desk
from sqlalchemy import func, select

from slatewise.saving import MODEL_FILE
from slatewise.serving import model_files, retention, versions
from slatewise.serving.tables import model_chunks

HOUR, DAY = 3_600, 86_400


def test_import_model_file_over_chunk_size_loads_unchanged(store, shop_model, monkeypatch):
    monkeypatch.setattr(model_files, "CHUNK_BYTES", 5_000)
    version = versions.import_model(store, shop_model)
    with store.reading() as connection:
        assert connection.scalar(select(func.max(func.length(model_chunks.c.data)))) == 5_000
        actual = model_files.read_model_file(connection, version)
    assert actual == (shop_model / MODEL_FILE).read_bytes()
    assert Desk(store).rank()["model"] == str(version)


def test_select_retained_versions_frequent_refits_keep_bounded_range_of_ages():
    times, max_count = {}, 0
    for version in range(60 * DAY // 300):
        times[version] = now = version * 300
        times = {kept: times[kept] for kept in retention.select_retained_versions(times)}
        max_count = max(max_count, len(times))
    assert max_count <= retention.LATEST_MODEL_COUNT + sum(retention.PERIOD_COUNTS.values())
    for age in (HOUR / 2, 3 * HOUR, DAY, 4 * DAY, 21 * DAY):
        assert any(age <= now - time <= 2 * age for time in times.values())


def test_roll_back_after_many_refits_reaches_days_old_version(local_store):
    times = [0, 2 * DAY] + [3 * DAY + 60 * minute for minute in range(40)]
    with local_store.writing(alone=True) as (connection, _):
        for time in times:
            versions.add_version(connection, time, b"model", outcome="promoted", note="")
    kept = [row.version for row in versions.list_versions(local_store) if row.kept]
    assert kept[-3:] == [3, 2, 1] and len(kept) < 20
    assert versions.roll_back(local_store, 2) == 2
