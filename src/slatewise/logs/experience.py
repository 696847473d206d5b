"""A log as the learner's transitions. Each user's state comes from their earlier slates only."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from slatewise.errors import InputError
from slatewise.learning.history import advance
from slatewise.logs.columns import column_for, column_reader, is_overlong, padded, usual_length
from slatewise.logs.encoder import Encoder, Histories
from slatewise.logs.feature_columns import FEATURES
from slatewise.logs.reading import Log, Mapper
from slatewise.logs.visits import starts
from slatewise.model.transitions import NONE, Features, Transitions

SHARD_SLATES = 200_000
_FULL_PRECISION = 64_000_000
"""A table of states with more numbers than this is kept in half precision."""


class Experience(NamedTuple):
    transitions: Transitions
    """Step i is row i of the log's frame, and item j is row j of its items."""
    histories: Histories
    """Each user's, after their last slate."""


class _Shard(NamedTuple):
    """Whole users, with what their states are built from."""

    features: pl.DataFrame
    first: np.ndarray
    """The row of each user's first slate."""
    histories: np.ndarray
    click_counts: np.ndarray
    clicked: Features


def encode_log(
    encoder: Encoder,
    log: Log,
    histories: Mapping[int, bytes] | None = None,
    menus: int | None = None,
    mapper: Mapper = map,
) -> Experience:
    """Users start from `histories`, else as the model remembers them if this log is later.

    Only about `menus` steps keep their candidates, or all by default.
    """
    frame = log.frame
    items = encoder.items(
        log.items["id"].to_list(), column_reader(_describe_new_items(encoder, log.items))
    )
    shown, clicks = _slates(frame)
    person, clock = frame["person"].to_numpy(), frame["time"].to_numpy()
    hidden = frame["hidden"].to_numpy()
    first = np.flatnonzero(starts(person))
    states = _starting_states(encoder, person[first], clock[first], histories or {})

    def shards() -> Iterator[_Shard]:
        bounds = np.append(first, log.slates)
        cuts = np.unique(bounds.searchsorted([*range(0, log.slates, SHARD_SLATES), log.slates]))
        for low, high in pairwise(cuts):
            rows = slice(int(bounds[low]), int(bounds[high]))
            # As in an environment, a slate with hidden clicks counts as consumed whole.
            consumed = clicks[rows] | (hidden[rows, None] & (shown[rows] != NONE))
            yield _Shard(
                frame.select(FEATURES)[rows],
                first[low:high] - rows.start,
                states[low:high].copy(),
                consumed.sum(1),
                items.at(shown[rows][consumed]),
            )

    bag = encoder.user_layout.bag + encoder.schema.recent
    dtype = np.float16 if log.slates * encoder.user_width > _FULL_PRECISION else np.float32
    users = Features(
        np.empty((log.slates, encoder.user_width), dtype), np.empty((log.slates, bag), np.int32)
    )
    row = user = 0
    encode = partial(_encode_shard, _for_users(encoder))
    for (values, tokens), last in mapper(encode, shards()):
        rows = slice(row, row + len(values))
        users.values[rows], users.tokens[rows] = values, tokens
        states[user : user + len(last)] = last
        row, user = row + len(values), user + len(last)

    menu_table, menu = _menus(frame, menus)
    transitions = Transitions(
        users=users,
        items=items,
        menus=menu_table,
        state=np.arange(log.slates, dtype=np.int32),
        next_state=frame["next"].to_numpy(),
        menu=menu,
        shown=shown,
        clicks=clicks,
        hidden=hidden,
        reward=frame["reward"].cast(pl.Float32).to_numpy(),
        left=frame["left"].to_numpy(),
        visit=frame["visit"].to_numpy(),
        person=person,
    )
    named = ~frame["anonymous"].to_numpy()[first]
    last_seen = clock[np.append(first[1:], log.slates)[: len(first)] - 1]
    return Experience(transitions, Histories(person[first][named], states[named], last_seen[named]))


def _slates(frame: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Padded tables of items and clicks. An overlong slate loses its lowest unclicked items."""
    width = usual_length(frame["shown"])
    shown = padded(frame["shown"], NONE, np.int32, width)
    clicks = padded(frame["clicks"], False, bool, width)
    for row in np.flatnonzero(is_overlong(frame["shown"])).tolist():
        items, hits = (frame[name][row].to_numpy() for name in ("shown", "clicks"))
        kept = np.sort(np.argsort(~hits, kind="stable")[:width])
        shown[row], clicks[row] = items[kept], hits[kept]
    return shown, clicks


def check_features(encoder: Encoder, log: Log) -> None:
    """Refuse a log that lacks a feature which the model uses: it would count as missing."""
    for field in encoder.schema.user_fields:
        if column_for(field, log.frame) is None:
            raise InputError(
                f"the model uses the user feature {field.name!r}, which the log does not give in "
                "the same shape; name its column with --user-features"
            )


def _describe_new_items(encoder: Encoder, items: pl.DataFrame) -> pl.DataFrame:
    """A row that only names an item takes the catalogue's features, or else those of the log."""
    is_new = ~items["id"].is_in(pl.Series(encoder.ids, dtype=pl.String).implode())
    if not is_new.any():
        return items
    latest = pl.when(is_new).then(FEATURES.last(ignore_nulls=True).over("id"))
    described = items.select(latest.name.keep())
    return items.with_columns(pl.col(column.name).fill_null(column) for column in described)


def _for_users(encoder: Encoder) -> Encoder:
    """Without the catalogue and the known users, which need not travel to workers."""
    schema = msgspec.structs.replace(encoder.schema, ids=[], item_fields=[])
    catalogue = encoder.catalogue.at([-1])
    return Encoder(schema, catalogue, encoder.showings[:0], encoder.centre, encoder.basis)


def _starting_states(
    encoder: Encoder, people: np.ndarray, times: np.ndarray, given: Mapping[int, bytes]
) -> np.ndarray:
    states = np.zeros((len(people), encoder.history_bytes), np.uint8)
    known = encoder.known
    if len(known):
        rows = known.people.searchsorted(people).clip(max=len(known) - 1)
        # A remembered history that reaches into this log would give its future away.
        later = (known.people[rows] == people) & (known.times[rows] < times)
        states[later] = known.states[rows[later]]
    for row, person in enumerate(people.tolist() if given else ()):
        if (history := given.get(person)) is not None and len(history) == encoder.history_bytes:
            states[row] = np.frombuffer(history, np.uint8)
    return states


def _encode_shard(encoder: Encoder, shard: _Shard) -> tuple[Features, np.ndarray]:
    """The state before each slate and the history after each user's last: `Encoder.advance`."""
    slates, users = len(shard.click_counts), len(shard.first)
    lengths = np.diff(shard.first, append=slates)
    clicks_before = np.append(0, np.cumsum(shard.click_counts))
    current, first_recent = encoder.unpack(shard.histories)

    averages = np.zeros((slates, encoder.averages_width), np.float32)
    if encoder.schema.averages:
        any_click = shard.click_counts > 0
        consumed = np.zeros((slates, 1, encoder.basis.shape[1]), np.float32)
        sums = np.add.reduceat(encoder.tastes(shard.clicked.values), clicks_before[:-1][any_click])
        consumed[any_click, 0] = sums / shard.click_counts[any_click, None]
        current, going = current.copy(), np.arange(users)
        for step in range(lengths.max()):
            going = going[lengths[going] > step]
            rows = shard.first[going] + step
            averages[rows] = before = current[going]
            current[going] = advance(before, consumed[rows], any_click[rows, None])

    # One tape holds each user's starting tokens and then their clicks; a state is a window on it.
    width, tokens = encoder.schema.recent, shard.clicked.tokens[:, -1]
    tokens_before = np.append(0, np.cumsum(tokens > 0))[clicks_before]
    at = np.repeat(tokens_before[shard.first], width)
    tape = np.insert(tokens[tokens > 0], at, first_recent.ravel())
    window = width * np.arange(users)[:, None] + np.arange(width)
    recent = tape[tokens_before[:-1, None] + np.repeat(window, lengths, 0)]
    last_recent = tape[tokens_before[shard.first + lengths, None] + window]
    states = encoder.users(averages, recent, column_reader(shard.features))
    return states, encoder.pack(current, last_recent)


def _menus(frame: pl.DataFrame, count: int | None) -> tuple[np.ndarray, np.ndarray]:
    rows = np.arange(frame.height)
    if count is not None and count < frame.height:
        rows = np.sort(np.random.default_rng(0).choice(frame.height, count, replace=False))
    offered = frame.select("candidates", "shown")[rows].select(pl.coalesce(pl.all())).to_series()
    if count is not None:
        usual = ~is_overlong(offered)
        rows, offered = rows[usual], offered.filter(usual)
    _, first, which = np.unique(offered.hash().to_numpy(), return_index=True, return_inverse=True)
    menu = np.full(frame.height, NONE, np.int32)
    menu[rows] = which
    return padded(offered.gather(first).list.unique(maintain_order=True), NONE, np.int32), menu
