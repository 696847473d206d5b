"""The few things that SQLite and PostgreSQL do differently: connecting, locking and the clock."""

import os
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
from sqlalchemy import URL, Connection, Engine, Insert, Table, create_engine, event
from sqlalchemy.dialects import postgresql, sqlite

from slatewise.errors import InputError
from slatewise.serving.connection_urls import format_database_name, parse_connection_url

LOCK_SECONDS, FROZEN_SECONDS = 10, 30
CHECKPOINT_LOCK_MILLISECONDS, CHECKPOINT_RETRY_SECONDS = 50, 0.2
EVENTS, PEOPLE = 1, 2
"""Kinds of row lock. A transaction takes them in this order, so no two can deadlock."""


class Database(ABC):
    engine: Engine
    name: str
    """Where it is, with no password."""

    @abstractmethod
    def begin_writing(self, connection: Connection, alone: bool) -> float:
        """Start a write and return the time, read after the lock was granted.

        A writer that is `alone` waits for all earlier writers and holds off all later ones.
        """

    @abstractmethod
    def lock(self, connection: Connection, kind: int, labels: Collection[int]) -> None:
        """Keep other servers off these events or people until the transaction ends."""

    @abstractmethod
    def refit_lock(self) -> Any:
        """A context that yields whether this process alone may refit. A kill releases it."""

    @abstractmethod
    def scrub(self, timeout: float) -> bool:
        """Drop the copies of deleted rows from the database's files, without blocking writers.

        False if a reader still needs them after `timeout` seconds.
        """

    @abstractmethod
    def read_time(self, connection: Connection) -> float:
        """The clock of `begin_writing`, with no lock."""

    @abstractmethod
    def abort_connections(self, min_age: float) -> None:
        """Make the operations that began over `min_age` seconds ago fail. Any thread may call."""

    @abstractmethod
    def _insert(self, table: Table) -> sqlite.Insert | postgresql.Insert: ...

    def upsert(self, table: Table) -> Insert:
        insert = self._insert(table)
        changes = {c.name: insert.excluded[c.name] for c in table.c if not c.primary_key}
        return insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes)


class SQLite(Database):
    def __init__(self, folder: Path, create: bool) -> None:
        self.folder, self.name = folder, str(folder.resolve())
        file = folder / "store.sqlite"
        if folder.is_file():
            raise InputError(f"{folder} is a file; a store is a folder")
        if create:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        elif not file.is_file():
            raise InputError(f"{folder} is not a store: it holds no {file.name}")
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": LOCK_SECONDS, "isolation_level": None},
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", self._configure)

    @staticmethod
    def _configure(connection: Any, _: Any) -> None:
        connection.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON;"
            f"PRAGMA journal_size_limit={64 * 2**20};"
        )

    def begin_writing(self, connection: Connection, alone: bool) -> float:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return time.time()

    def lock(self, connection: Connection, kind: int, labels: Collection[int]) -> None:
        """Every SQLite writer is alone already."""

    @contextmanager
    def refit_lock(self) -> Iterator[bool]:
        lock = filelock.FileLock(self.folder / "refit.lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def scrub(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        with self.engine.connect() as connection:
            connection.detach()  # the pool must not reuse it with the short timeout
            # A TRUNCATE checkpoint blocks writers while it waits for readers, so it waits briefly,
            # and a PASSIVE one, which blocks nothing, does the copying first.
            connection.exec_driver_sql(f"PRAGMA busy_timeout={CHECKPOINT_LOCK_MILLISECONDS}")
            while True:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()
                is_busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
                if not is_busy or time.monotonic() >= deadline:
                    return not is_busy
                time.sleep(CHECKPOINT_RETRY_SECONDS)

    def read_time(self, connection: Connection) -> float:
        return time.time()

    def abort_connections(self, min_age: float) -> None:
        """A wait for an SQLite lock ends by itself after `LOCK_SECONDS`."""

    def _insert(self, table: Table) -> sqlite.Insert:
        return sqlite.insert(table)


class PostgreSQL(Database):
    _LOCKS = 0x51A7E000
    """Advisory locks are named by two numbers; this first one keeps ours apart from others'."""

    def __init__(self, location: str) -> None:
        parameters = parse_connection_url(location)
        self.name = format_database_name(parameters)
        try:
            self.engine = create_engine(
                "postgresql+psycopg://", connect_args=parameters, hide_parameters=True
            )
        except ModuleNotFoundError:
            raise InputError('PostgreSQL needs an extra: pip install ".[postgres]"') from None
        self._checkout_times: dict[Any, float] = {}
        # Keeps a connection from closing, and its descriptor from being reused, during an abort.
        self._checkout_lock = threading.Lock()
        event.listen(self.engine, "connect", self._record_checkout)
        event.listen(self.engine, "connect", self._configure)
        event.listen(self.engine, "checkout", self._record_checkout)
        for name in ("checkin", "close"):
            event.listen(self.engine, name, self._record_checkin)

    def _record_checkout(self, connection: Any, *_: Any) -> None:
        with self._checkout_lock:
            self._checkout_times[connection] = time.monotonic()

    def _record_checkin(self, connection: Any, *_: Any) -> None:
        with self._checkout_lock:
            self._checkout_times.pop(connection, None)

    @staticmethod
    def _configure(connection: Any, _: Any) -> None:
        connection.execute(
            f"SET lock_timeout = '{LOCK_SECONDS}s';"
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )
        connection.commit()

    def begin_writing(self, connection: Connection, alone: bool) -> float:
        # The database's clock, so that all servers agree on when a wait ends.
        lock = "pg_advisory_xact_lock" if alone else "pg_advisory_xact_lock_shared"
        # A server that freezes while it holds locks is cut off, or it would stall all the others.
        patience = f"set_config('idle_in_transaction_session_timeout', '{FROZEN_SECONDS}s', true)"
        return connection.exec_driver_sql(
            f"SELECT date_part('epoch', clock_timestamp()), {patience}"
            f" FROM {lock}({self._LOCKS}, 0)"
        ).scalar_one()

    def lock(self, connection: Connection, kind: int, labels: Collection[int]) -> None:
        connection.exec_driver_sql(
            f"SELECT count(pg_advisory_xact_lock({self._LOCKS + kind}, label))"
            " FROM unnest(%s::integer[]) AS label",
            (sorted({label % 2**31 for label in labels}),),
        )

    @contextmanager
    def refit_lock(self) -> Iterator[bool]:
        with self.engine.connect() as connection:
            try:
                query = f"SELECT pg_try_advisory_lock({self._LOCKS}, 1)"
                granted = connection.exec_driver_sql(query).scalar_one()
                connection.commit()
                yield granted
            finally:
                connection.invalidate()  # closing the session is what frees the lock

    def scrub(self, timeout: float) -> bool:
        """Only VACUUM FULL could, and it locks each table while it rewrites it."""
        return True

    def read_time(self, connection: Connection) -> float:
        query = "SELECT date_part('epoch', clock_timestamp())"
        return connection.exec_driver_sql(query).scalar_one()

    def abort_connections(self, min_age: float) -> None:
        # A suspended server's kernel still answers TCP keepalives, so no libpq timeout fires.
        with self._checkout_lock:
            for connection, checkout_time in list(self._checkout_times.items()):
                if time.monotonic() - checkout_time < min_age:
                    continue
                del self._checkout_times[connection]
                with (
                    suppress(OSError, self.engine.dialect.loaded_dbapi.Error),
                    socket.socket(fileno=os.dup(connection.fileno())) as duplicate,
                ):
                    duplicate.shutdown(socket.SHUT_RDWR)

    def _insert(self, table: Table) -> postgresql.Insert:
        return postgresql.insert(table)


def connect(location: str | Path, create: bool) -> Database:
    location = str(location)
    if location.lower().startswith(("postgresql:", "postgres:", "postgresql+")):
        return PostgreSQL(location)
    if "://" in location or "password=" in location:
        raise InputError("the store must be a folder or a postgresql:// URL")
    return SQLite(Path(location), create)
