"""The models in a store: adding one, loading one and going back to one."""

import hashlib
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, func, select

from slatewise.agent import Agent
from slatewise.errors import InputError
from slatewise.saving import MODEL_FILE, deserialize_agent, load, serialize_agent
from slatewise.serving.model_files import (
    delete_model_files,
    list_kept_versions,
    read_model_file,
    write_model_file,
)
from slatewise.serving.retention import select_retained_versions
from slatewise.serving.store import Store
from slatewise.serving.tables import controls, model_chunks, models

LISTED_VERSION_COUNT = 20
KEPT_RECORDS = 1_000

_usable = models.c.version.in_(select(model_chunks.c.version))


def to_bytes(agent: Agent, memory: bool = False) -> bytes:
    """A model file for the store. Serving needs the encoder's user data, and no replay buffer."""
    return serialize_agent(agent, replay_buffer=memory, user_data=True)


def load_version(store: Store, version: int) -> Agent | None:
    """None for version 0, which stands for having learned nothing."""
    if version == 0:
        return None
    with store.reading() as connection:
        data = read_model_file(connection, version)
        stored_time = connection.scalar(select(models.c.time).where(models.c.version == version))
    if data is None:
        raise InputError(f"{store.name} holds no model of version {version}")
    agent = deserialize_agent(data)
    if stored_time and (span := agent.served_time_span) and not span[0]:
        # The span is a guess of the migration, and no event can be later than the version.
        agent.served_time_span = 0.0, min(span[1], stored_time)
    return agent


def list_versions(store: Store, most: int = LISTED_VERSION_COUNT) -> list[Row]:
    """The latest `most` attempts and every older model that is kept, the newest first."""
    described = [column for column in models.c if column.name != "digest"]
    newest_first = models.c.version.desc()
    is_recent = models.c.version.in_(select(models.c.version).order_by(newest_first).limit(most))
    query = select(*described, _usable.label("kept")).where(is_recent | _usable)
    with store.reading() as connection:
        return list(connection.execute(query.order_by(newest_first)))


def add_version(connection: Connection, now: float, data: bytes | None, **record: Any) -> int:
    """Record an attempt, and serve its model if it has one. The writer must be alone."""
    version = (connection.scalar(select(func.max(models.c.version))) or 0) + 1
    connection.execute(models.insert().values(version=version, time=now, **record))
    if data is not None:
        write_model_file(connection, version, data)
        connection.execute(controls.update().values(serving=version))
        refits = select(*models.c["version", "time"]).where(_usable, models.c.outcome != "imported")
        times = {row.version: row.time for row in connection.execute(refits)}
        delete_model_files(connection, times.keys() - select_retained_versions(times))
    connection.execute(models.delete().where(~_usable, models.c.version <= version - KEPT_RECORDS))
    return version


def import_model(store: Store, folder: Path) -> int:
    """Serve this model, unless the store had it before: a restart must not undo the refits.

    Returns its version either way.
    """
    agent = load(folder)
    with ((folder / MODEL_FILE) if folder.is_dir() else folder).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # In the current format: a format 1 file holds users' category values as plain text.
    data = to_bytes(agent, memory=True)
    with store.writing(alone=True) as (connection, now):
        before = connection.scalar(select(models.c.version).where(models.c.digest == digest))
        note = f"{folder.resolve().name}, with slates of {agent.k}"
        record = {"outcome": "imported", "note": note, "digest": digest}
        return before or add_version(connection, now, data, **record)


def roll_back(store: Store, version: int | None = None) -> int:
    """Serve an earlier model, and pause the refits, which would soon replace it."""
    with store.writing(alone=True) as (connection, _):
        serving = connection.execute(select(controls.c.serving)).scalar_one()
        kept = list_kept_versions(connection)
        if version is None:
            version = max((earlier for earlier in kept if earlier < serving), default=None)
            if version is None:
                raise InputError(f"{store.name} holds no model before version {serving}")
        if version not in (0, *kept):
            listed = ", ".join(map(str, [0, *sorted(kept)]))
            raise InputError(f"{store.name} holds no model of version {version}, only {listed}")
        connection.execute(controls.update().values(serving=version, paused=True))
    return version
