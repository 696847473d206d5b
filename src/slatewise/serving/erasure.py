"""Erasing one user from a store's events and models."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import select

from slatewise.logs.encoder import Encoder, encoder_of, person_label
from slatewise.logs.id_spellings import normalize_id
from slatewise.logs.labels import hash_text
from slatewise.logs.user_data import UNKNOWN_USER, compute_value_keys, list_categories
from slatewise.saving import deserialize_agent, serialize_agent
from slatewise.serving.model_files import (
    list_kept_versions,
    read_model_file,
    write_model_file,
)
from slatewise.serving.store import Store
from slatewise.serving.tables import controls, events, requests

PURGE_TIMEOUT_SECONDS = 15

_FeatureSets = list[dict[str, Any]]
_COUNT_ERASURE = controls.update().values(erasures=controls.c.erasures + 1)


class IncompleteErasureError(OSError):
    """The rows are deleted, but the database's files still hold copies of them."""


def forget_user(store: Store, user: str) -> int:
    """Delete a user's events and whatever the stored models hold of them. Returns the count."""
    user_key = person_label(user, None)
    feature_sets = _read_feature_sets(store, user_key)
    deleted_count = store.delete(events.c.person == user_key)
    # From here on, a refit that has read this user's events or models cannot be promoted.
    with store.writing(alone=True) as (connection, _):
        connection.execute(_COUNT_ERASURE)
    _clean_models(store, user, feature_sets)
    if not store.scrub(PURGE_TIMEOUT_SECONDS):
        raise IncompleteErasureError(
            f"{deleted_count:,} events were deleted, but copies of the user's data remain in "
            f"store.sqlite and store.sqlite-wal in {store.name}, because an export, a refit or "
            "another reader is using an older snapshot: run `store forget` again once it has ended"
        )
    return deleted_count


def _read_feature_sets(store: Store, user_key: int | None) -> _FeatureSets:
    """The distinct `user.features` of this user's requests."""
    query = select(requests.c.user).join(events, events.c.key == requests.c.key)
    with store.reading() as connection:
        users = connection.scalars(query.where(events.c.person == user_key).distinct())
        return [msgspec.json.decode(user).get("features") or {} for user in users]


def _clean_models(store: Store, user: str, feature_sets: _FeatureSets) -> None:
    """Clean every kept version, including those that are promoted in the meantime."""
    cleaned: set[int] = set()
    while True:
        with store.reading() as connection:
            remaining = set(list_kept_versions(connection)) - cleaned
        if not remaining:
            return
        # The newest first: a refit that starts from it then needs no cleaning.
        if _clean_model(store, version := max(remaining), user, feature_sets):
            cleaned.add(version)


def _clean_model(store: Store, version: int, user: str, feature_sets: _FeatureSets) -> bool:
    """Rewrite one model. False if a concurrent erasure may have changed it, so try again."""
    erasure_count = store.controls().erasures
    with store.reading() as connection:
        data = read_model_file(connection, version)
    # Outside the transaction, which would block rank calls for as long as this takes.
    if data is None or (cleaned_data := _remove_user(data, user, feature_sets)) == data:
        return True
    with store.writing(alone=True) as (connection, _):
        is_unchanged = controls.c.erasures == erasure_count
        if not connection.execute(_COUNT_ERASURE.where(is_unchanged)).rowcount:
            return False
        if version in list_kept_versions(connection):
            write_model_file(connection, version, cleaned_data)
    return True


def _remove_user(data: bytes, user: str, feature_sets: _FeatureSets) -> bytes:
    """The model without `user`, in the current format, which also drops format 1's plain text."""
    agent = deserialize_agent(data)
    if agent.encoder is not None:
        agent.encoder = _assign_owner(encoder_of(agent), user, feature_sets).forget(user)
    if agent.memory is not None:
        user_keys = [hash_text(user), hash_text(normalize_id(user))]
        agent.memory = agent.memory.take(~np.isin(agent.memory.person, user_keys))
    return serialize_agent(agent, replay_buffer=True, user_data=True)


def _assign_owner(encoder: Encoder, user: str, feature_sets: _FeatureSets) -> Encoder:
    """Make `user` the owner of their values that have none, as in a model of format 1."""
    value_keys = [np.zeros(0, np.int64)]
    for side, field in list_categories(encoder):
        if side == "user":
            values = (features.get(field.name) for features in feature_sets)
            hashes = [value_hash for value in values for value_hash in field.hash_value(value)]
            value_keys.append(compute_value_keys(side, field.name, hashes))
    owners = encoder.owners
    is_assigned = np.isin(owners.value_keys, np.concatenate(value_keys))
    is_assigned &= owners.user_keys == UNKNOWN_USER
    user_keys = np.where(is_assigned, hash_text(user), owners.user_keys)
    return replace(encoder, owners=owners._replace(user_keys=user_keys))
