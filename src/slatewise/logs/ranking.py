"""Greedy replies to rank requests, one at a time or many at once."""

import os
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from slatewise.errors import InputError
from slatewise.learning.catalogue import Items
from slatewise.logs.encoder import Query, encoder_of
from slatewise.logs.requests import RankReply, RankRequest, parse
from slatewise.model.transitions import Features
from slatewise.probabilities import MIN_PROBABILITY

if TYPE_CHECKING:
    from slatewise.agent import Agent

_PAIRS_AT_ONCE = 500_000


def rank(agent: "Agent", request: Any) -> dict[str, Any]:
    """The reply to one request, given as a dict or as JSON text."""
    (reply,) = rank_all(agent, [request])
    if isinstance(reply, InputError):
        raise reply
    return msgspec.to_builtins(reply)


def rank_all(agent: "Agent", requests: Sequence[Any]) -> list[RankReply | InputError]:
    """A reply or a refusal for each request. Requests of one shape are scored together."""
    encoder, model = encoder_of(agent), _model_name(agent)
    replies: list[Any] = [None] * len(requests)
    groups: defaultdict[tuple[int, int, bool], list[tuple[int, str, Query]]] = defaultdict(list)

    def answer(shape: tuple[int, int, bool]) -> None:
        places, events, queries = zip(*groups.pop(shape), strict=True)
        # Only an unfitted agent samples its slates.
        rng = None if agent.policy.fitted else agent.rng
        decisions = agent.policy.decide(*_stacked(queries, shape), rng)
        columns = decisions.slates, decisions.probability, decisions.log_probability
        decided = zip(places, events, queries, *(c.tolist() for c in columns), strict=True)
        for index, event, query, rows, probability, log_probability in decided:
            slate = [query.ids[row] for row in rows if row >= 0]
            exact = log_probability if probability <= MIN_PROBABILITY else None
            replies[index] = RankReply(event, slate, probability, model, exact)

    for place, message in enumerate(requests):
        try:
            request = parse(message, RankRequest)
            query = encoder.encode(request)
        except InputError as error:
            replies[place] = error
            continue
        shape = request.k or agent.k, len(query.ids), query.ids is encoder.ids
        groups[shape].append((place, request.event_id or os.urandom(16).hex(), query))
        if len(groups[shape]) * len(query.ids) > _PAIRS_AT_ONCE:
            answer(shape)
    for shape in list(groups):
        answer(shape)
    return replies


def _stacked(
    queries: Sequence[Query], shape: tuple[int, int, bool]
) -> tuple[Features, Items, int, np.ndarray | None]:
    k, count, from_catalogue = shape
    _, users, items, mask = queries[0]
    if len(queries) == 1:
        return users, items, k, mask
    users = Features(*map(np.concatenate, zip(*(query.users for query in queries), strict=True)))
    if not from_catalogue:
        items = Features(*map(np.array, zip(*(query.items for query in queries), strict=True)))
    if any(query.mask is not None for query in queries):
        everything = np.ones((1, count), bool)
        mask = np.concatenate([everything if q.mask is None else q.mask for q in queries])
    return users, items, k, mask


def _model_name(agent: "Agent") -> str:
    """Eight characters that change whenever the model does."""
    knowledge = agent.policy.knowledge
    if knowledge is None:
        return "0"
    weights = knowledge.model.net.bias.tobytes() + knowledge.greedy.plan.values.tobytes()
    return f"{zlib.crc32(weights):08x}"
