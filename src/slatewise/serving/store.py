"""The store: transactions on it, its controls, and its upkeep."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, Connection, func, inspect, select
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from slatewise.errors import InputError
from slatewise.serving import databases
from slatewise.serving.migrations import migrate_store
from slatewise.serving.tables import FORMAT, controls, events, metadata, outages, people, requests

MIN_DELETE_ROWS, MAX_DELETE_ROWS = 4, 1_000
DELETE_STEP_SECONDS = 0.05
"""The target for how long one step of a deletion blocks other writers."""
EXPIRE_PURGE_TIMEOUT_SECONDS = 1


class StoreUnavailableError(OSError):
    """The database is down, full or damaged. What was being written may be tried again."""


class Controls(NamedTuple):
    format: int
    serving: int
    paused: bool
    shadow: bool
    explore_share: float
    holdout: float
    erasures: int
    probed: float


class Store:
    """Events, histories and models, in a folder (SQLite) or at a postgresql:// URL."""

    def __init__(self, location: str | Path, create: bool = False) -> None:
        self.database = databases.connect(location, create)
        self.name = self.database.name
        with self.reading() as connection:
            exists = inspect(connection).has_table(controls.name)
        if not exists and not create:
            raise InputError(f"{self.name} holds no store")
        if not exists:
            with self.writing(alone=True) as (connection, _):
                metadata.create_all(connection)
                if connection.scalar(select(controls.c.format)) is None:
                    connection.execute(controls.insert())
        with self.reading() as connection:
            found = connection.execute(select(controls.c.format)).scalar_one()
        if found > FORMAT:
            raise InputError(
                f"{self.name} is a store of format {found}, and this slatewise reads up to "
                f"format {FORMAT}: upgrade slatewise"
            )
        if found < FORMAT:
            with self.writing(alone=True) as (connection, _):
                migrate_store(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.engine.dispose()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]  # later lines may quote a row
            if isinstance(error, DataError | IntegrityError):  # the store still takes other rows
                raise ValueError(f"the store {self.name} rejected a row: {cause}") from None
            raise StoreUnavailableError(f"the store {self.name} is unavailable: {cause}") from None
        except PoolTimeoutError:
            message = f"the store {self.name} is unavailable: every connection is in use"
            raise StoreUnavailableError(message) from None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._reporting(), self.database.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, alone: bool = False) -> Iterator[tuple[Connection, float]]:
        """A transaction and its time. All of it is on disk when the block ends, or none."""
        with self._reporting(), self.database.engine.begin() as connection:
            yield connection, self.database.begin_writing(connection, alone)

    @contextmanager
    def refit_lock(self) -> Iterator[bool]:
        with self._reporting(), self.database.refit_lock() as granted:
            yield granted

    def settled_time(self) -> float:
        """A time such that every event whose wait ended by then is stored and cannot change."""
        with self.writing(alone=True) as (_, now):
            return now

    def read_time(self) -> float:
        """The store's clock. Unlike `settled_time`, it does not wait for writers."""
        with self.reading() as connection:
            return self.database.read_time(connection)

    def controls(self) -> Controls:
        with self.reading() as connection:
            return Controls(*connection.execute(select(controls)).one())

    def set_controls(self, **changes: Any) -> None:
        """Change the controls that are not None."""
        changes = {name: value for name, value in changes.items() if value is not None}
        for name in ("explore_share", "holdout"):
            if not 0 <= changes.get(name, 0) <= 1:
                raise InputError(f"--{name.replace('_', '-')} must be between 0 and 1")
        if changes:
            with self.writing() as (connection, _):
                connection.execute(controls.update().values(changes))

    def delete(self, which: ColumnElement[bool]) -> int:
        """Delete events, with the histories built from them, in steps that let servers write."""
        deleted_count, row_limit = 0, MIN_DELETE_ROWS
        while True:
            with self.writing(alone=True) as (connection, _):
                start_time = time.monotonic()
                chunk = select(events.c.key, events.c.person).where(which).limit(row_limit)
                rows = connection.execute(chunk).all()
                if not rows:
                    return deleted_count
                keys, persons = zip(*rows, strict=True)
                theirs = people.c.person.in_(set(persons) - {None})
                connection.execute(requests.delete().where(requests.c.key.in_(keys)))
                connection.execute(events.delete().where(events.c.key.in_(keys)))
                connection.execute(people.delete().where(theirs, people.c.last.in_(keys)))
                connection.execute(people.update().where(theirs).values(lineage=None, history=None))
            deleted_count += len(rows)
            elapsed = time.monotonic() - start_time
            row_limit = row_limit * 2 if elapsed < DELETE_STEP_SECONDS else row_limit // 2
            row_limit = min(max(row_limit, MIN_DELETE_ROWS), MAX_DELETE_ROWS)
            # SQLite has no lock queue: a waiting writer polls, and needs a gap to find it free.
            time.sleep(min(elapsed, 2 * DELETE_STEP_SECONDS))

    def expire(self, days: float) -> int:
        """Delete the events that are older than this and whose wait has ended."""
        now = self.settled_time()
        cutoff = now - days * 86_400
        deleted = self.delete((events.c.time < cutoff) & (events.c.deadline <= now))
        with self.writing() as (connection, _):
            connection.execute(outages.delete().where(outages.c.end_time < cutoff))
        self.scrub(EXPIRE_PURGE_TIMEOUT_SECONDS)  # if a reader prevents it, later writes do it
        return deleted

    def scrub(self, timeout: float) -> bool:
        with self._reporting():
            return self.database.scrub(timeout)

    def copy_to(self, target: "Store") -> int:
        """Copy everything into an unused store, all or nothing. Returns the number of events."""
        if target.name == self.name:
            raise InputError(f"{self.name} cannot be copied into itself")
        with self.writing(alone=True) as (source, _), target.writing(alone=True) as (sink, _):
            sink.execute(controls.delete())
            for table in metadata.sorted_tables:
                if sink.scalar(select(1).select_from(table).limit(1)):
                    raise InputError(f"{target.name} is in use: copy into a new store")
                size = 1 if "data" in table.c else 100
                rows = source.execute(select(table), execution_options={"yield_per": size})
                for chunk in rows.mappings().partitions(size):
                    sink.execute(table.insert(), [dict(row) for row in chunk])
            return sink.execute(select(func.count()).select_from(events)).scalar_one()
