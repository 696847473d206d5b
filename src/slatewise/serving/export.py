"""The store as a log that `fit` and `evaluate` read with no options."""

import gzip
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from sqlalchemy import Row, select

from slatewise.errors import InputError
from slatewise.files import replacing
from slatewise.logs.id_rules import ID_ENCODING_COLUMN, IdEncoding, escape_id
from slatewise.logs.requests import RankReply
from slatewise.serving.outages import is_in_outage, update_outages
from slatewise.serving.store import Store, StoreUnavailableError
from slatewise.serving.tables import events, requests, worth

_IDS = pl.List(pl.String)
COLUMNS = {
    "event_id": pl.String,
    "user": pl.String,
    "session": pl.String,
    "time": pl.Float64,
    "shown": _IDS,
    "clicked": _IDS,
    "reward": pl.Float64,
    "probability": pl.Float64,
    "candidates": _IDS,
    "left": pl.Boolean,
    "pending": pl.Boolean,
    "model": pl.String,
    "arm": pl.String,
    "explored": pl.Boolean,
    "user_features": pl.String,
    "item_features": pl.String,
    "log_probability": pl.Float64,
    ID_ENCODING_COLUMN: pl.String,
    "feedback_outage": pl.Boolean,
}
_SCALAR_ID_COLUMNS = "event_id", "user", "session"
_CHUNK_BYTES = 8 * 2**20

EVENTS = select(
    events,
    worth.label("worth"),
    is_in_outage().label("feedback_outage"),
    *requests.c["user", "shown", "catalogue"],
).join(requests, requests.c.key == events.c.key)


class _Named(msgspec.Struct, gc=False):
    id: str | int


class StoredUser(msgspec.Struct):
    """Without the limits of `User`: older servers accepted an integer id of any length."""

    id: str | None = None
    session: str | None = None
    features: dict[str, msgspec.Raw] | None = None


class _Offer(msgspec.Struct):
    """The parts of a stored request that a log needs. Features are copied, not decoded."""

    exclude: list[str | int] | None = None
    items: msgspec.Raw = msgspec.Raw(b"null")


_decode_offer = msgspec.json.Decoder(_Offer).decode
_decode_names = msgspec.json.Decoder(list[_Named] | None).decode


def offered_items(body: bytes) -> msgspec.Raw:
    return _decode_offer(body).items


def log_row(event: Row, body: bytes | None, now: float) -> dict[str, Any]:
    """One row of `EVENTS`. Without the request's body, only the items shown are described."""
    reply = msgspec.json.decode(event.reply, type=RankReply)
    user = msgspec.json.decode(event.user, type=StoredUser)
    candidates, described = None, event.shown
    if body is not None:
        offer = _decode_offer(body)
        if (items := _decode_names(offer.items)) is not None:
            candidates, described = [str(item.id) for item in items], bytes(offer.items)
        elif event.catalogue is not None:
            candidates = msgspec.json.decode(event.catalogue)
        if candidates and (excluded := set(map(str, offer.exclude or ()))):
            candidates = [item for item in candidates if item not in excluded]
    if b"\n" in described or b"\r" in described:
        described = msgspec.json.format(described, indent=-1)
    return {
        "event_id": reply.event_id,
        "user": user.id,
        "session": user.session,
        "time": event.time,
        "shown": reply.slate,
        "clicked": msgspec.json.decode(event.clicked or b"[]"),
        "reward": event.worth,
        "probability": reply.probability or None,  # older servers stored an underflow as 0.0
        "candidates": candidates,
        "left": event.left or None,  # not having said so is no proof that the user stayed
        "pending": event.deadline > now,
        "model": reply.model,
        "arm": event.arm,
        "explored": event.explored,
        "user_features": msgspec.json.encode(user.features).decode() if user.features else None,
        "item_features": described.decode(),
        "log_probability": reply.log_probability,
        ID_ENCODING_COLUMN: IdEncoding.EXACT.value,
        "feedback_outage": bool(event.feedback_outage),
    }


def frame_of(rows: list[dict[str, Any]]) -> pl.DataFrame:
    """Lists go through JSON, which Polars reads many times faster than lists of Python strings."""
    columns = {name: [row[name] for row in rows] for name in COLUMNS}
    return pl.DataFrame(
        pl.Series(
            name, [msgspec.json.encode(ids).decode() for ids in column], pl.String
        ).str.json_decode(_IDS)
        if COLUMNS[name] == _IDS
        else pl.Series(name, column, COLUMNS[name])
        for name, column in columns.items()
    )


def export(store: Store, out: Path) -> dict[str, int]:
    """Write one row for each decision, a chunk at a time. Returns the counts of rows."""
    name = out.name.lower()
    kind = name.removesuffix(".gz").rpartition(".")[2]
    if kind not in ("parquet", "csv", "tsv", "jsonl", "ndjson") or name.endswith("parquet.gz"):
        raise InputError(f"{out} must end in .parquet, or in .csv, .tsv or .jsonl (then .gz too)")
    counts = {"rows": 0, "pending": 0}
    now = store.settled_time()
    with suppress(StoreUnavailableError):  # a full disk can still be exported
        update_outages(store, now)

    def rows() -> Iterator[dict[str, Any]]:
        query = EVENTS.add_columns(requests.c.body).where(events.c.time <= now + 1)
        query = query.order_by(events.c.time)
        with store.reading() as connection:
            for event in connection.execute(query, execution_options={"yield_per": 32}):
                counts["rows"] += 1
                counts["pending"] += event.deadline > now
                yield log_row(event, event.body, now)

    with replacing(out) as scratch:
        if kind == "parquet":
            _write_parquet(_chunks(rows()), scratch)
        else:
            with (gzip.open if name.endswith(".gz") else open)(scratch, "wb") as file:
                for number, chunk in enumerate(_chunks(rows())):
                    file.write(_as_text(chunk, kind, header=number == 0))
    return counts


def _chunks(rows: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """At least one, so that an empty store still gives a file with its columns."""
    chunk, size = [], 0
    for row in rows:
        if size > _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
        chunk.append(row)
        size += 2_000 + len(row["item_features"]) + 50 * len(row["candidates"] or ())
    yield chunk


def _write_parquet(chunks: Iterable[list[dict[str, Any]]], path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        for number, chunk in enumerate(chunks):
            frame_of(chunk).write_parquet(Path(folder) / f"{number:09}.parquet")
        parts = pl.scan_parquet(sorted(Path(folder).iterdir()), glob=False)
        parts.sink_parquet(path, row_group_size=2_000)


def _as_text(rows: list[dict[str, Any]], kind: str, header: bool) -> bytes:
    if kind in ("jsonl", "ndjson"):
        nested = ("user_features", "item_features")
        return msgspec.json.Encoder().encode_lines(
            row | {name: row[name] and msgspec.Raw(row[name]) for name in nested} for row in rows
        )
    lists = [name for name, dtype in COLUMNS.items() if dtype == _IDS]
    for row in rows:
        row |= {n: msgspec.json.encode(row[n]).decode() for n in lists if row[n] is not None}
        row |= {name: escape_id(row[name]) for name in _SCALAR_ID_COLUMNS if row[name]}
        row[ID_ENCODING_COLUMN] = IdEncoding.ESCAPED.value
    frame = pl.DataFrame(rows, schema=COLUMNS | dict.fromkeys(lists, pl.String))
    return frame.write_csv(separator="\t" if kind == "tsv" else ",", include_header=header).encode()
