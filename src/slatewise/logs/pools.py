"""The items that go with a context, where a log ties them to one: the results of a query, say.

The log has no evidence of any other item there. So a request that gives the context and no items
is answered from its pool, and not from the whole catalogue.
"""

from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from slatewise.logs.columns import column_for, hash_categories
from slatewise.logs.encoder import Encoder, Pools
from slatewise.logs.fields import Category
from slatewise.logs.ownership import record_owners
from slatewise.logs.reading import Log

_SAMPLE = 50_000
_FEWEST_REPEATS = 50
_SLATES_AT_ONCE = 200_000


def with_pools(encoder: Encoder, log: Log, k: int) -> Encoder:
    """Find the user feature, if any, that decides which items are offered."""
    fields = [field for field in encoder.schema.user_fields if isinstance(field, Category)]
    ties = {field.name: _tie(encoder, log, field) for field in fields}
    name = max(ties, key=ties.__getitem__, default=None)
    if name is None or ties[name] < 0.5:
        return encoder
    schema = msgspec.structs.replace(encoder.schema, pooled_by=name, smallest_pool=k)
    pooled = grow_pools(replace(encoder, schema=schema), encoder.ids, log)
    return record_owners(pooled, encoder, log)


def grow_pools(encoder: Encoder, former_ids: list[str], log: Log) -> Encoder:
    """Add what the log offered to the pools, whose rows so far are those of `former_ids`."""
    field, pools = encoder.pool_field, encoder.pools
    if field is None:
        return encoder
    rows = _catalogue_rows(encoder, former_ids).gather(pools.rows)
    parts = [pl.DataFrame({"context": pools.contexts, "row": rows})]
    row_of = _catalogue_rows(encoder, log.items["id"].to_list())
    for piece in log.frame.iter_slices(_SLATES_AT_ONCE):
        parts.append(_offers(_add_contexts(piece, field), row_of).select("context", "row").unique())
    pairs = pl.concat(parts).drop_nulls().unique().sort("context", "row")
    return replace(encoder, pools=Pools(pairs["context"].to_numpy(), pairs["row"].to_numpy()))


def _tie(encoder: Encoder, log: Log, field: Category) -> float:
    """How much more often a slate's items came before in its context than in a shuffled one.

    Only a user's first slate in a context counts, as a person's own feed repeats itself too.
    """
    rng = np.random.default_rng(0)
    drawn = rng.choice(log.slates, min(log.slates, _SAMPLE), replace=False)
    sample = _add_contexts(log.frame[drawn], field)
    sample = sample.unique(["person", "context"], keep="first", maintain_order=True)
    row_of = _catalogue_rows(encoder, log.items["id"].to_list())

    def recurrence(slates: pl.DataFrame) -> float:
        repeats = ~slates["context"].is_first_distinct()
        if repeats.sum() < _FEWEST_REPEATS:
            return 0
        offers = _offers(slates, row_of)
        seen = ~offers.select(pl.struct("context", "row").is_first_distinct()).to_series()
        return float(seen.filter(repeats.gather(offers["slate"])).to_numpy().mean())

    return recurrence(sample) - recurrence(sample.with_columns(pl.col("context").shuffle(0)))


def _add_contexts(slates: pl.DataFrame, field: Category) -> pl.DataFrame:
    """Return the slates that have a value of `field`, with its hash as `context`."""
    column = column_for(field, slates)
    contexts = pl.lit(None, pl.Int64) if column is None else hash_categories(field, column)
    return slates.with_columns(context=contexts).drop_nulls("context")


def _offers(slates: pl.DataFrame, row_of: pl.Series) -> pl.DataFrame:
    offers = slates.select("context", row=pl.coalesce("candidates", "shown"))
    offers = offers.with_row_index("slate").explode("row", keep_nulls=False)
    return offers.with_columns(row=row_of.gather(offers["row"]))


def _catalogue_rows(encoder: Encoder, ids: list[str]) -> pl.Series:
    return pl.Series(list(map(encoder.rows.get, ids)), dtype=pl.Int32)
