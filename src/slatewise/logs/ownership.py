"""Record which users of a log have each rare category value that an encoder stores."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from slatewise.logs.columns import column_for, hash_categories
from slatewise.logs.encoder import Encoder
from slatewise.logs.fields import Category
from slatewise.logs.reading import Log
from slatewise.logs.user_data import (
    MIN_SHARING_USERS,
    ValueOwners,
    compute_value_keys,
    list_categories,
    list_stored_hashes,
)

_SLATES_PER_CHUNK = 100_000


def record_owners(encoder: Encoder, previous: Encoder | None, log: Log) -> Encoder:
    """Add the owners that `log` shows. A value that was common in `previous` stays common.

    An item's value belongs to the users who were offered the item, unless an item table gave it.
    """
    owners = encoder.owners
    common_keys = np.setdiff1d(_list_stored_keys(previous), owners.value_keys)
    parts = [pl.DataFrame({"value": owners.value_keys, "person": owners.user_keys})]
    get_item_users = cache(lambda: _sample_item_users(log))
    for side, field in list_categories(encoder):
        stored = list_stored_hashes(encoder, side, field)
        undecided = stored[~np.isin(compute_value_keys(side, field.name, stored), common_keys)]
        column = column_for(field, log.frame if side == "user" else log.items)
        if column is None or not len(undecided):
            continue
        if side == "user":
            pairs = pl.DataFrame({"value": column, "person": log.frame["person"]})
        else:
            is_listed = column.is_in(column.filter(log.items["listed"]).implode())
            if is_listed.all():
                continue
            item_users = get_item_users().filter(~is_listed.gather(get_item_users()["value"]))
            pairs = item_users.with_columns(value=column.gather(item_users["value"]))
        parts.append(_convert_to_keys(_limit_users(pairs), side, field, undecided))
    pairs = pl.concat(parts).unique().filter(pl.len().over("value") < MIN_SHARING_USERS)
    pairs = pairs.sort("value", "person")
    owners = ValueOwners(pairs["value"].to_numpy(), pairs["person"].to_numpy())
    return replace(encoder, owners=owners)


def _list_stored_keys(encoder: Encoder | None) -> np.ndarray:
    keys = [np.zeros(0, np.int64)]
    if encoder is not None:
        for side, field in list_categories(encoder):
            hashes = list_stored_hashes(encoder, side, field)
            keys.append(compute_value_keys(side, field.name, hashes))
    return np.concatenate(keys)


def _limit_users(pairs: pl.DataFrame) -> pl.DataFrame:
    """Keep only as many users of each value as show that it is common."""
    return pairs.drop_nulls().unique().group_by("value").head(MIN_SHARING_USERS)


def _sample_item_users(log: Log) -> pl.DataFrame:
    """Return pairs of a row of `log.items`, as `value`, and a user who was offered that item."""
    offers = log.frame.select("person", value=pl.coalesce("candidates", "shown"))
    chunks = [offers.clear(), *offers.iter_slices(_SLATES_PER_CHUNK)]
    parts = [_limit_users(chunk.explode("value", keep_nulls=False)) for chunk in chunks]
    return _limit_users(pl.concat(parts))


def _convert_to_keys(
    pairs: pl.DataFrame, side: str, field: Category, kept_hashes: np.ndarray
) -> pl.DataFrame:
    hashes = hash_categories(field, pairs["value"]).to_numpy()
    keys = compute_value_keys(side, field.name, hashes)
    return pairs.with_columns(value=keys).filter(np.isin(hashes, kept_hashes))
