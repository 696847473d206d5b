"""What a store holds. The same tables serve SQLite and PostgreSQL.

Ids appear only inside JSON, and rows are found by hashes of them: PostgreSQL can neither hold
every character in a text column nor index a long one.
"""

from hashlib import blake2b

import zstandard
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    func,
)

FORMAT = 2


class Compressed(TypeDecorator[bytes]):
    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        return value and zstandard.compress(value, 1)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        return value and zstandard.decompress(value)


metadata = MetaData()

controls = Table(
    "slatewise_controls",  # one row, which every server on the store obeys
    metadata,
    Column("format", Integer, nullable=False, default=FORMAT),
    Column("serving", Integer, nullable=False, default=0),  # version 0 has learned nothing
    Column("paused", Boolean, nullable=False, default=False),
    Column("shadow", Boolean, nullable=False, default=False),
    Column("explore_share", Double, nullable=False, default=0.1),
    Column("holdout", Double, nullable=False, default=0.0),
    Column("erasures", Integer, nullable=False, default=0),
    Column("probed", Double, nullable=False, default=0.0),  # unused since format 2
)

events = Table(
    "slatewise_events",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("time", Double, nullable=False, index=True),
    Column("deadline", Double, nullable=False, index=True),
    Column("person", BigInteger),
    Column("visit", BigInteger, nullable=False),
    Column("arm", Text, nullable=False),
    Column("explored", Boolean, nullable=False),
    Column("reply", LargeBinary, nullable=False),
    Column("clicked", LargeBinary),  # null until feedback comes
    Column("clicks", Integer, nullable=False, default=0),
    Column("reward", Double),
    Column("left", Boolean, nullable=False, default=False),
    Index("ix_slatewise_events_person", "person", "time"),
)

# The bulky part of an event, kept apart so that feedback and statistics touch only narrow rows.
requests = Table(
    "slatewise_requests",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("user", LargeBinary, nullable=False),
    Column("shown", LargeBinary, nullable=False),  # the slate's items, as they were described
    Column("catalogue", Compressed),  # the candidates' ids, where the model supplied them
    Column("body", Compressed, nullable=False),
)

# A cache: each row can be rebuilt from the person's events.
people = Table(
    "slatewise_people",
    metadata,
    Column("person", BigInteger, primary_key=True, autoincrement=False),
    Column("last", LargeBinary, nullable=False),  # the key of their latest event
    Column("lineage", Text),  # of the encoder that `history` is valid for
    Column("history", LargeBinary),  # as it stood before that event
)

models = Table(
    "slatewise_models",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("outcome", Text, nullable=False),  # imported, promoted, rejected or failed
    Column("note", Text, nullable=False),
    Column("events", Integer, nullable=False, default=0),
    Column("seconds", Double, nullable=False, default=0.0),
    Column("learned_until", Double, nullable=False, default=0.0),
    Column("digest", Text),  # of an imported file
)

# A model file is split into rows, because PostgreSQL cannot return a value over 512 MiB.
model_chunks = Table(
    "slatewise_model_chunks",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("chunk_index", Integer, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
)

outages = Table(
    "slatewise_outages",
    metadata,
    Column("signal", Text, primary_key=True),  # feedback or clicks
    Column("start_time", Double, primary_key=True),  # of the first event in the outage
    Column("end_time", Double),  # of the last one; null while the outage is ongoing
    Column("expected_rate", Double),  # null if no baseline existed yet
    Column("observed_rate", Double, nullable=False),
    Column("is_confirmed", Boolean, nullable=False),
)

outage_detector = Table(
    "slatewise_outage_detector",  # one row once detection has run
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("state", LargeBinary, nullable=False),  # `outages.DetectorState` as JSON
)

worth = func.coalesce(events.c.reward, events.c.clicks)
"""An event's reward: what the feedback said, or else its number of clicks."""


def key_of(event_id: str) -> bytes:
    return blake2b(event_id.encode(), digest_size=16).digest()
