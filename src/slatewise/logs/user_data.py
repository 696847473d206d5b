"""Which users an encoder's rare category values belong to, and how they are deleted."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from slatewise.logs.fields import Category, Field
from slatewise.logs.labels import labels, mix
from slatewise.model.transitions import Features

if TYPE_CHECKING:
    from slatewise.logs.encoder import Encoder

MIN_SHARING_USERS = 5
"""A category value that fewer users have is rare, and is treated as their personal data."""
UNKNOWN_USER = 0
"""The owner of the values of a format 1 model, which did not record owners."""


class ValueOwners(NamedTuple):
    """Pairs of a rare value's key and a user who has it. A common value has no pair."""

    value_keys: np.ndarray = np.zeros(0, np.int64)
    user_keys: np.ndarray = np.zeros(0, np.int64)


def compute_value_keys(side: str, name: str, value_hashes: np.ndarray | list[int]) -> np.ndarray:
    """Return keys that differ between features, since one value may be rare in only one."""
    return mix(labels([f"{side}:{name}"]), np.asarray(value_hashes, np.int64))


def list_categories(encoder: "Encoder") -> list[tuple[str, Category]]:
    """Return each category field with its side, "user" or "item"."""
    sides = {"user": encoder.schema.user_fields, "item": encoder.schema.item_fields}
    return [
        (side, field)
        for side, fields in sides.items()
        for field in fields
        if isinstance(field, Category)
    ]


def list_stored_hashes(encoder: "Encoder", side: str, field: Category) -> np.ndarray:
    """Return the hash of each value of `field` that has a level, a token or a pool."""
    levels = [level for level in field.levels if level is not None]
    hashes = np.array([*levels, *field.tokens], np.int64)
    if side == "user" and field.name == encoder.schema.pooled_by:
        hashes = np.concatenate([hashes, encoder.pools.contexts])
    return np.unique(hashes)


def delete_user_values(encoder: "Encoder", user: str, user_key: int) -> "Encoder":
    """Return a copy without the values that only this user has, or a trace of them as an owner."""
    value_keys, user_keys = encoder.owners
    is_other_owner = user_keys != user_key
    deleted_keys = [np.setdiff1d(value_keys[~is_other_owner], value_keys[is_other_owner])]
    # Where owners are unknown, a value that equals the user's id is still known to be theirs.
    for side, field in list_categories(encoder):
        id_keys = compute_value_keys(side, field.name, list(field.hash_value(user)))
        deleted_keys.append(np.intersect1d(id_keys, value_keys[user_keys == UNKNOWN_USER]))
    owners = ValueOwners(value_keys[is_other_owner], user_keys[is_other_owner])
    return delete_values(replace(encoder, owners=owners), np.concatenate(deleted_keys))


def delete_values(encoder: "Encoder", value_keys: np.ndarray) -> "Encoder":
    """Return a copy in which these values are unknown. No width and no other token changes."""
    if not len(value_keys):
        return encoder

    def is_deleted(side: str, name: str, value_hashes: np.ndarray) -> np.ndarray:
        return np.isin(compute_value_keys(side, name, value_hashes), value_keys)

    def clean_field(side: str, field: Field) -> Field:
        if not isinstance(field, Category):
            return field
        stored = list_stored_hashes(encoder, side, field)
        deleted = set(stored[is_deleted(side, field.name, stored)].tolist())
        levels = [None if level in deleted else level for level in field.levels]
        tokens = {value: token for value, token in field.tokens.items() if value not in deleted}
        return msgspec.structs.replace(field, levels=levels, tokens=tokens)

    schema, pools, owners = encoder.schema, encoder.pools, encoder.owners
    schema = msgspec.structs.replace(
        schema,
        user_fields=[clean_field("user", field) for field in schema.user_fields],
        item_fields=[clean_field("item", field) for field in schema.item_fields],
    )
    if schema.pooled_by is not None:
        is_kept = ~is_deleted("user", schema.pooled_by, pools.contexts)
        pools = pools._replace(contexts=pools.contexts[is_kept], rows=pools.rows[is_kept])
    is_kept = ~np.isin(owners.value_keys, value_keys)
    owners = ValueOwners(owners.value_keys[is_kept], owners.user_keys[is_kept])
    cleaned = replace(encoder, schema=schema, pools=pools, owners=owners)
    if schema.item_fields == encoder.schema.item_fields:
        return cleaned
    return replace(cleaned, catalogue=_clear_deleted_values(cleaned))


def _clear_deleted_values(encoder: "Encoder") -> Features:
    """Return the catalogue without the levels and tokens that its fields no longer have."""
    values, tokens = encoder.catalogue.copied()
    for field, columns, token_index in encoder.item_layout.places:
        if isinstance(field, Category):
            values[:, columns] *= np.array([level is not None for level in field.levels], bool)
            tokens[:, token_index] *= np.isin(tokens[:, token_index], list(field.tokens.values()))
    return Features(values, tokens)
