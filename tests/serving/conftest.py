import time

import pytest
from serving.servers import Postgres, postgres_programs
from serving.traffic import Desk

from slatewise.serving.store import Store
from slatewise.serving.tables import events
from slatewise.serving.versions import load_version


@pytest.fixture(scope="session")
def postgres():
    if postgres_programs() is None:
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "store"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(location):
    """A new store, once on each database."""
    with Store(location, create=True) as opened:
        yield opened


@pytest.fixture
def local_store(tmp_path):
    with Store(tmp_path / "store", create=True) as opened:
        yield opened


@pytest.fixture(scope="session")
def end_waits():
    """Let the wait of every event in a store run out now."""

    def end(store):
        with store.writing(alone=True) as (connection, now):
            connection.execute(events.update().where(events.c.deadline > now).values(deadline=now))
        time.sleep(0.001)

    return end


@pytest.fixture(scope="session")
def shop_model(tmp_path_factory, end_waits):
    """The folder of a model that has learned the shop of `traffic.py`."""
    from slatewise.serving.refitting import refit_if_due

    folder = tmp_path_factory.mktemp("shop")
    with Store(folder / "store", create=True) as store:
        Desk(store).shop([number % 200 for number in range(1500)])
        end_waits(store)
        refit_if_due(store, 0)
        load_version(store, 1).save(folder / "model")
    return folder / "model"
