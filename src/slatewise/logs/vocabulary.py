"""Building an encoder from a log, and growing it with later ones."""

from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from slatewise.logs.columns import column_for, column_reader, flat
from slatewise.logs.encoder import Encoder, Schema
from slatewise.logs.encoder_state import compute_lineage
from slatewise.logs.feature_columns import FEATURES, name_of
from slatewise.logs.field_inference import (
    MAX_LEVELS,
    count_fitting_values,
    describe_unused_values,
    infer_fields,
    select_log_features,
)
from slatewise.logs.fields import Category, Field, Layout
from slatewise.logs.limits import MAX_CANDIDATES, MAX_TOKENS
from slatewise.logs.need_for_history import needs_history
from slatewise.logs.ownership import record_owners
from slatewise.logs.pools import grow_pools
from slatewise.logs.reading import Log
from slatewise.model.transitions import Features

EVIDENCE = 3
"""An id or a category gets a vector of its own once it was seen enough for this many clicks."""
RECENT_CLICKS = 4
TASTE_WIDTH = 12
ONE_OFFS = 100_000
"""The catalogue keeps this many items that were seen only once, the newest."""
_SAMPLE = 100_000


def build_encoder(log: Log) -> Encoder:
    """A fresh encoder. It fixes the features and their widths for an agent's life."""
    return sealed(with_codes(described_encoder(log)), log)


def described_encoder(log: Log) -> Encoder:
    """An encoder whose item values are the log's features alone, so there may be none.

    The feature values that it cannot use are counted in `log.notes`.
    """
    user_fields, item_fields = infer_fields(log, "user"), infer_fields(log, "item")
    has_past = not log.frame["anonymous"].all()
    schema = Schema(
        "", user_fields, item_fields, recent=RECENT_CLICKS * has_past, averages=has_past
    )
    encoder = _extend_vocabulary(Encoder.blank(schema, Layout(item_fields).width), log)
    encoder = record_owners(encoder, None, log)
    for side, fields in ("user", user_fields), ("item", item_fields):
        notes = describe_unused_values(log, side, fields)
        log.notes.extend(note for note in notes if note not in log.notes)
    return _with_main_directions(encoder) if encoder.item_width else encoder


def with_codes(encoder: Encoder) -> Encoder:
    """Tell items without values apart, since histories and next states see no tokens."""
    if encoder.item_width:
        return encoder
    count, tokens = len(encoder.ids), encoder.catalogue.tokens
    if count <= MAX_LEVELS:
        codes = np.eye(count + 1, max(count, 1), dtype=np.float32)
    else:
        codes = np.random.default_rng(0).standard_normal((count + 1, TASTE_WIDTH), np.float32)
        codes[np.append(encoder.showings < 2, True)] = 0
    return _with_main_directions(replace(encoder, catalogue=Features(codes, tokens)))


def sealed(encoder: Encoder, log: Log) -> Encoder:
    """Settle whether states include a history, and name the lineage that starts here."""
    if not needs_history(encoder, log):
        schema = msgspec.structs.replace(encoder.schema, averages=False, recent=0)
        encoder = replace(encoder, schema=schema)
    lineage = compute_lineage(encoder)
    return replace(encoder, schema=msgspec.structs.replace(encoder.schema, lineage=lineage))


def covers(encoder: Encoder, log: Log) -> bool:
    """Whether the encoder reads most values of each feature that a new encoder would use."""
    for side, fields in ("user", encoder.schema.user_fields), ("item", encoder.schema.item_fields):
        first_fields = {field.name: field for field in reversed(fields)}
        for column, _ in select_log_features(log, side):
            field = first_fields.get(name_of(column))
            if field is None or 2 * count_fitting_values(field, column) < column.count():
                return False
    return True


def grow_encoder(encoder: Encoder, log: Log) -> Encoder:
    """A copy that also knows the log's items and categories. No token changes its meaning."""
    ids = pl.Series(encoder.resolve_item_ids(log.items["id"].to_list()), dtype=pl.String)
    log = replace(log, items=log.items.with_columns(id=ids))
    return record_owners(_extend_vocabulary(encoder, log), encoder, log)


def _extend_vocabulary(encoder: Encoder, log: Log) -> Encoder:
    schema = encoder.schema
    clicks = log.frame["clicks"].list.sum() + log.frame["hidden"]
    per_click = EVIDENCE / (1 + int(clicks.sum()))
    least = max(2, per_click * log.slates)
    user_fields, vocabulary = _grown(schema.user_fields, log.frame, schema.vocabulary, least)
    item_fields, vocabulary = _grown(schema.item_fields, log.items, vocabulary, 2)
    known = pl.Series(schema.ids, dtype=pl.String)
    ids = pl.concat([known, log.items["id"]]).unique(maintain_order=True)
    places = log.items["id"].cast(pl.Enum(ids)).to_physical().to_numpy()
    schema = msgspec.structs.replace(
        schema, user_fields=user_fields, item_fields=item_fields, ids=ids.to_list()
    )
    rows = np.minimum(np.arange(len(ids) + 1), len(known))
    catalogue = encoder.catalogue.at(rows)

    shown, last_seen = _sightings(log)
    showings = np.bincount(places, shown, len(ids)).astype(np.int64)
    showings[: len(known)] += encoder.showings
    tokens = catalogue.tokens[:-1, -1]
    # An agent trained on an environment has no use for ids: it has not learned any token.
    if not encoder.item_layout.required:
        due = np.flatnonzero((showings >= max(2, per_click * shown.sum())) & (tokens == 0))
        due = due[np.argsort(-showings[due], kind="stable")][: max(0, MAX_TOKENS - vocabulary)]
        tokens[due] = np.arange(vocabulary, vocabulary + len(due))
        vocabulary += len(due)

    grown = replace(encoder, schema=schema, catalogue=catalogue)
    latest = _latest_features(log.items, last_seen)
    described = grown.items(latest["id"].to_list(), column_reader(latest))
    at = latest["id"].cast(pl.Enum(ids)).to_physical().to_numpy()
    catalogue.values[at], catalogue.tokens[at] = described

    lasting = showings > 1
    lasting[places[log.items["listed"].to_numpy()]] = True
    one_offs = np.flatnonzero(~lasting)
    lasting[one_offs[-max(ONE_OFFS, np.count_nonzero(encoder.showings <= 1)) :]] = True
    kept = np.flatnonzero(lasting)[-MAX_CANDIDATES:]
    grown = replace(
        encoder,
        schema=msgspec.structs.replace(
            schema, ids=ids.gather(kept).to_list(), vocabulary=vocabulary
        ),
        catalogue=Features.at(catalogue, np.append(kept, -1)),
        showings=showings[kept],
    )
    return grow_pools(grown, encoder.ids, log)


def _grown(
    fields: list[Field], table: pl.DataFrame, vocabulary: int, least: float
) -> tuple[list[Field], int]:
    grown = []
    for field in fields:
        if isinstance(field, Category) and (column := column_for(field, table)) is not None:
            counts = column.drop_nulls().alias("value").value_counts()
            common = counts.filter(pl.col("count") >= least).sort("count", "value", descending=True)
            spellings = map(field.hash_value, common["value"].head(MAX_TOKENS).to_list())
            unknown = (hashes[-1] for hashes in spellings if field.tokens.keys().isdisjoint(hashes))
            # One feature may take only half of the tokens that are left.
            new = list(dict.fromkeys(unknown))[: max(0, MAX_TOKENS - vocabulary) // 2]
            tokens = field.tokens | {value: vocabulary + index for index, value in enumerate(new)}
            field = msgspec.structs.replace(field, tokens=tokens)
            vocabulary += len(new)
        grown.append(field)
    return grown, vocabulary


def _sightings(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `log.items`: how often it was shown, and when last shown or offered."""
    shown, last_seen = np.zeros(log.items.height), np.full(log.items.height, -np.inf)
    for piece in log.frame.iter_slices(_SAMPLE):
        shown += np.bincount(flat(piece["shown"]), minlength=len(shown))
        clock = piece["time"].fill_null(piece["row"]).to_numpy()
        for lists in piece["shown"], piece["candidates"]:
            lengths = lists.list.len().fill_null(0).to_numpy()
            np.maximum.at(last_seen, flat(lists), np.repeat(clock, lengths))
    return shown, last_seen


def _latest_features(items: pl.DataFrame, last_seen: np.ndarray) -> pl.DataFrame:
    """One row for each id that has features, with the last value seen of each."""
    described = (
        items.with_columns(last_seen=last_seen)
        .filter(pl.any_horizontal(False, FEATURES.is_not_null()))
        .sort("last_seen", maintain_order=True)
    )
    if described["id"].is_unique().all():
        return described
    return described.group_by("id").agg(FEATURES.last(ignore_nulls=True))


def _with_main_directions(encoder: Encoder) -> Encoder:
    """Have histories follow the few directions in which the shown items differ most."""
    weights = np.append(encoder.showings, 0) + 1e-9
    sample = np.random.default_rng(0).choice(len(weights), 2_000, p=weights / weights.sum())
    values = encoder.catalogue.values[sample]
    centre = values.mean(0)
    _, sizes, directions = np.linalg.svd(values - centre, full_matrices=False)
    # A few dozen ids or topics are followed whole: any of them may be the one that matters.
    most = MAX_LEVELS if encoder.item_width <= MAX_LEVELS else TASTE_WIDTH
    count = min(most, np.count_nonzero(sizes > 1e-3 * sizes[0]))
    return replace(encoder, centre=centre, basis=np.ascontiguousarray(directions[:count].T))
