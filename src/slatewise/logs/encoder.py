"""Ids, named features and history, as the arrays that the model takes. It needs only NumPy."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from slatewise.errors import InputError
from slatewise.learning.catalogue import Catalogue, Items
from slatewise.learning.history import advance, history_width
from slatewise.logs.field_writing import ALL as ALL
from slatewise.logs.field_writing import FieldReader, create_request_reader, write_fields
from slatewise.logs.field_writing import Given as Given
from slatewise.logs.fields import Category, Field, Layout, Numbers
from slatewise.logs.id_spellings import VERSION_NUMBER, are_normalized, normalize_id
from slatewise.logs.labels import hash_text, person_label
from slatewise.logs.requests import VECTOR, Item, RankRequest, User
from slatewise.logs.user_data import ValueOwners, delete_user_values, delete_values
from slatewise.model.transitions import Features

if TYPE_CHECKING:
    from slatewise.agent import Agent


class Schema(msgspec.Struct, frozen=True):
    lineage: str
    """Shared by an encoder and all that grow from it. Their widths, tokens and histories agree."""
    user_fields: list[Field] = []
    item_fields: list[Field] = []
    ids: list[str] = []
    vocabulary: int = 1
    recent: int = 0
    """How many of the last clicked ids a history holds."""
    averages: bool = False
    """Whether a history holds running averages of what was clicked."""
    pooled_by: str | None = None
    """The user feature whose values have pools: see `slatewise.logs.pools`."""
    smallest_pool: int = 0


class Pools(NamedTuple):
    """Pairs of a context's label and a row of the catalogue, sorted."""

    contexts: np.ndarray = np.zeros(0, np.int64)
    rows: np.ndarray = np.zeros(0, np.int32)


class _QueryInputs(NamedTuple):
    ids: list[str]
    users: Features
    items: Items
    mask: np.ndarray | None


class Query(_QueryInputs):
    """It unpacks to the inputs of a decision. The attributes count values that did not fit."""

    user_mismatch_count: int = 0
    item_mismatch_rows: Sequence[int] = ()
    """The row of the item, once for each value."""

    @property
    def mismatch_count(self) -> int:
        """How many feature values of the request were treated as missing."""
        return self.user_mismatch_count + len(self.item_mismatch_rows)


@dataclass(frozen=True, eq=False)
class Histories(Mapping[int, bytes]):
    """Users' histories by their labels, which are sorted. No user's id is kept."""

    people: np.ndarray
    states: np.ndarray
    times: np.ndarray
    """When each user was last seen, or NaN."""

    def __getitem__(self, person: int) -> bytes:
        row = self.people.searchsorted(person)
        if row == len(self.people) or self.people[row] != person:
            raise KeyError(person)
        return self.states[row].tobytes()

    def __iter__(self) -> Iterator[int]:
        return iter(self.people.tolist())

    def __len__(self) -> int:
        return len(self.people)


def _nobody() -> Histories:
    return Histories(np.zeros(0, np.int64), np.zeros((0, 0), np.uint8), np.zeros(0))


@dataclass(frozen=True, eq=False)
class Encoder:
    """A user is its fields, then its history. An item is its fields, then what its id stands for.

    A history is float32 running averages followed by int32 tokens, as bytes.
    """

    schema: Schema
    catalogue: Features
    """A row for each of `schema.ids`, and a last one for an item that was never seen."""
    showings: np.ndarray
    """How often each item was shown so far."""
    centre: np.ndarray
    basis: np.ndarray
    """With `centre`, it maps an item's values to the few numbers that histories average."""
    known: Histories = dataclasses.field(default_factory=_nobody)
    pools: Pools = dataclasses.field(default_factory=Pools)
    fingerprints: np.ndarray | None = None
    """Of the rows that the model was fitted on."""
    owners: ValueOwners = dataclasses.field(default_factory=ValueOwners)

    @staticmethod
    def blank(schema: Schema, item_width: int) -> "Encoder":
        """An encoder with no items yet, whose histories would average item values as they are."""
        bag = Layout(schema.item_fields).bag + 1
        catalogue = Features(np.zeros((1, item_width), np.float32), np.zeros((1, bag), np.int32))
        basis = np.eye(item_width, item_width * schema.averages, dtype=np.float32)
        return Encoder(schema, catalogue, np.zeros(0, np.int64), catalogue.values[0], basis)

    @staticmethod
    def empty() -> "Encoder":
        """For an agent that has seen nothing: it takes any request and ignores its features."""
        return Encoder.blank(Schema("empty"), item_width=1)

    @property
    def lineage(self) -> str:
        return self.schema.lineage

    @property
    def ids(self) -> list[str]:
        return self.schema.ids

    @cached_property
    def rows(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self.ids)), strict=True))

    @cached_property
    def _has_version_ids(self) -> bool:
        return any(map(VERSION_NUMBER.match, self.ids))

    def resolve_item_ids(self, ids: Sequence[str]) -> Sequence[str]:
        """Return each id as the catalogue spells it, such as `101` for `101.0`, if it is there."""
        return ids if are_normalized(ids) else list(map(self._resolve_item_id, ids))

    def _resolve_item_id(self, item_id: str) -> str:
        if item_id in self.rows or (normalized := normalize_id(item_id)) not in self.rows:
            return item_id
        is_version = normalized != item_id.strip() and item_id.isascii() and self._has_version_ids
        return item_id if is_version else normalized

    def resolve_person(self, user: str | None, session: str | None) -> int | None:
        """`person_label`, with the ids as the fitted log spelled them if it had this person."""
        person = person_label(user, session)
        normalized_ids = user and normalize_id(user), session and normalize_id(session)
        if normalized_ids == (user, session) or person in self.known:
            return person
        alias = person_label(*normalized_ids)
        return alias if alias in self.known else person

    @cached_property
    def user_layout(self) -> Layout:
        return Layout(self.schema.user_fields)

    @cached_property
    def item_layout(self) -> Layout:
        return Layout(self.schema.item_fields)

    @cached_property
    def pool_field(self) -> Category | None:
        categories = (field for field in self.schema.user_fields if isinstance(field, Category))
        return next((field for field in categories if field.name == self.schema.pooled_by), None)

    @cached_property
    def averages_width(self) -> int:
        return history_width(self.basis.shape[1]) if self.schema.averages else 0

    @property
    def history_bytes(self) -> int:
        return 4 * (self.averages_width + self.schema.recent)

    @property
    def user_width(self) -> int:
        return max(1, self.user_layout.width + self.averages_width)

    @property
    def item_width(self) -> int:
        return self.catalogue.values.shape[1]

    def encode(self, request: RankRequest, history: bytes | None = None) -> Query:
        """With no `history`, the user is as the fitted log left them, or else new."""
        user = request.user or User()
        if history is None:
            history = self.remembered(self.resolve_person(user.id, user.session))
        users, layout = self._create_users(*self.unpack(self._or_new(history))), self.user_layout
        is_described = np.zeros(1, bool) if layout.required else None
        read_user = create_request_reader([user.features])
        user_mismatches = write_fields(users, layout, read_user, "user", is_described)
        item_mismatches = []
        if request.items is None:
            ids, items = self._on_offer(request, user.features or {})
            if not ids:
                raise InputError("the request has no `items`, and the model has no catalogue")
        else:
            ids = [item.id for item in request.items]
            if len(set(ids)) < len(ids):
                raise InputError(
                    f"`items` holds the id {Counter(ids).most_common(1)[0][0]!r} twice"
                )
            read_items = create_request_reader([item.features for item in request.items])
            items, item_mismatches = self._encode_items(ids, read_items)
        query = Query(ids, users, items, self.create_mask(ids, request.exclude))
        query.user_mismatch_count, query.item_mismatch_rows = len(user_mismatches), item_mismatches
        return query

    def create_mask(self, ids: list[str], excluded_ids: list[str]) -> np.ndarray | None:
        if not excluded_ids:
            return None
        excluded = set(self.resolve_item_ids(excluded_ids))
        if ids is not self.ids:
            return ~np.fromiter(map(excluded.__contains__, self.resolve_item_ids(ids)), bool)[None]
        mask = np.ones((1, len(ids)), bool)
        mask[0, [self.rows[each] for each in excluded if each in self.rows]] = False
        return mask

    def _on_offer(self, request: RankRequest, features: dict[str, Any]) -> tuple[list[str], Items]:
        """The pool of the request's context, filled up to a slate; else the whole catalogue."""
        field, (contexts, rows) = self.pool_field, self.pools
        pool = []
        for context in field.hash_value(features.get(field.name)) if field else ():
            start, end = contexts.searchsorted(context), contexts.searchsorted(context, "right")
            pool += rows[start:end].tolist()
        if not pool:
            return self.ids, self._whole
        least = (request.k or self.schema.smallest_pool) + len(request.exclude)
        offered = list(dict.fromkeys([*pool, *self._most_shown[:least].tolist()]))
        offered = offered[: max(least, len(pool))]
        return [self.ids[row] for row in offered], self.catalogue.at(offered)

    @cached_property
    def _most_shown(self) -> np.ndarray:
        return np.argsort(-self.showings, kind="stable")

    @cached_property
    def _whole(self) -> Catalogue:
        return Catalogue(self.catalogue.at(slice(-1)))

    def users(self, averages: np.ndarray, recent: np.ndarray, read: FieldReader) -> Features:
        """No feature is required here: a stored request may be older than the model."""
        users = self._create_users(averages, recent)
        write_fields(users, self.user_layout, read, "user")
        return users

    def _create_users(self, averages: np.ndarray, recent: np.ndarray) -> Features:
        layout, count = self.user_layout, len(averages)
        users = Features(
            np.zeros((count, self.user_width), np.float32),
            np.zeros((count, layout.bag + self.schema.recent), np.int32),
        )
        users.values[:, layout.width : layout.width + self.averages_width] = averages
        users.tokens[:, layout.bag :] = recent
        return users

    def items(self, ids: Sequence[str], read: FieldReader) -> Features:
        """The catalogue's rows, with the features that `read` gives written over them."""
        return self._encode_items(ids, read)[0]

    def _encode_items(
        self, ids: Sequence[str], read: FieldReader, checks_required: bool = True
    ) -> tuple[Features, list[int]]:
        find, layout = self.rows.get, self.item_layout
        rows = np.array([find(each, -1) for each in self.resolve_item_ids(ids)], np.intp)
        items = Features(self.catalogue.values.take(rows, 0), self.catalogue.tokens.take(rows, 0))
        is_described = rows >= 0 if layout.required and checks_required else None
        return items, write_fields(items, layout, read, "item", is_described)

    def remembered(self, person: int | None) -> bytes | None:
        return None if person is None else self.known.get(person)

    def forget(self, user: str) -> "Encoder":
        """Return a copy without this user's history and the category values that only they have."""
        encoder = self
        for spelling in {user, normalize_id(user)}:
            user_key, known = hash_text(spelling), encoder.known
            is_other = known.people != user_key
            known = Histories(known.people[is_other], known.states[is_other], known.times[is_other])
            encoder = delete_user_values(replace(encoder, known=known), spelling, user_key)
        return encoder

    def without_user_data(self) -> "Encoder":
        """Return a copy without histories, last-seen times, rare values and their pools."""
        return delete_values(replace(self, known=_nobody()), self.owners.value_keys)

    def advance(self, history: bytes | None, clicked: Sequence[Item]) -> bytes:
        """The history after one more slate. `clicked` is in display order; empty for no click."""
        averages, recent = self.unpack(self._or_new(history))
        read = create_request_reader([item.features for item in clicked])
        # The click may be on a slate of another model, which required other features.
        items, _ = self._encode_items([item.id for item in clicked], read, checks_required=False)
        if self.schema.averages:
            tastes = self.tastes(items.values)[None]
            averages = advance(averages, tastes, np.ones(tastes.shape[:2], bool))
        tokens = items.tokens[:, -1]
        recent = np.concatenate([recent[0], tokens[tokens > 0]])[None, np.count_nonzero(tokens) :]
        return self.pack(averages, recent).tobytes()

    def tastes(self, values: np.ndarray) -> np.ndarray:
        return (values - self.centre) @ self.basis

    def pack(self, averages: np.ndarray, recent: np.ndarray) -> np.ndarray:
        parts = [averages.astype("<f4").view("<i4"), recent.astype("<i4")]
        return np.concatenate(parts, 1).view(np.uint8)

    def unpack(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width = self.averages_width
        return states.view("<f4")[:, :width], states.view("<i4")[:, width:]

    def _or_new(self, history: bytes | None) -> np.ndarray:
        if history is None or len(history) != self.history_bytes:
            history = bytes(self.history_bytes)
        return np.frombuffer(history, np.uint8)[None]

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        from slatewise.logs.encoder_state import serialize_encoder  # it imports this module

        return serialize_encoder(self)

    @staticmethod
    def from_state(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> "Encoder":
        from slatewise.logs.encoder_state import deserialize_encoder

        return deserialize_encoder(header, arrays)


def encoder_of(agent: "Agent") -> Encoder:
    """The agent's encoder. One trained on an environment takes its observations as vectors."""
    if agent.encoder is not None:
        return agent.encoder
    user, item = agent.user_width, agent.item_width
    schema = Schema(
        f"vectors-{user}-{item}-{agent.history_width}",
        [Numbers(VECTOR, user)] if user else [],
        [Numbers(VECTOR, item)],
        averages=agent.item_centre is not None,
    )
    encoder = Encoder.blank(schema, item)
    return encoder if agent.item_centre is None else replace(encoder, centre=agent.item_centre)
