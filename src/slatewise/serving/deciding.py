"""Choosing the slates for a batch of requests, with one version of the model."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slatewise.agent import Agent
from slatewise.errors import InputError
from slatewise.logs.encoder import Encoder, Query, encoder_of
from slatewise.logs.requests import RankRequest
from slatewise.model.transitions import Features
from slatewise.serving.item_cache import ItemCache
from slatewise.serving.store import Controls

DEFAULT_K = 5
"""For requests that give no `k`, until there is a model."""

LEARNING, HOLDOUT, SHADOW = "learning", "holdout", "shadow"
_PAIRS_AT_ONCE = 200_000


class Question(NamedTuple):
    query: Query
    k: int
    arm: str


class Choice(NamedTuple):
    rows: list[int]
    probability: float
    log_probability: float
    explored: bool


class Decider:
    def __init__(self, agent: Agent | None, version: int) -> None:
        if agent is None:
            self.encoder = Encoder.empty()
            agent = Agent(self.encoder.user_width, self.encoder.item_width, DEFAULT_K)
        else:
            self.encoder = encoder_of(agent)
        self.version, self.k = version, agent.k
        self.policies = {LEARNING: agent.policy, HOLDOUT: agent.myopic().policy}
        self._cache = ItemCache(self.encoder)
        self.rng = np.random.default_rng()

    def question(
        self,
        request: RankRequest,
        body: bytes,
        history: bytes | None,
        label: int,
        controls: Controls,
    ) -> Question:
        """`label` is a hash of the user, so the holdout is the same people on every server."""
        if request.items is None and controls.shadow:
            raise InputError("`items` is required in shadow mode: its order is the reply")
        if request.items is None and not self.encoder.ids:
            raise InputError("`items` is required: the model has no catalogue yet")
        # The top bits: the learner picks its own held-out users by the same label.
        held_out = (label % 2**64 >> 32) < controls.holdout * 2**32
        arm = SHADOW if controls.shadow else HOLDOUT if held_out else LEARNING
        return Question(self._cache.encode(request, body, history), request.k or self.k, arm)

    def choose(self, questions: Sequence[Question], explore_share: float) -> list[Choice]:
        """Questions of one shape are scored in one pass."""
        groups = defaultdict(list)
        for place, (query, k, arm) in enumerate(questions):
            count = len(query.ids)
            turn = place // max(1, _PAIRS_AT_ONCE // max(count, 1))
            groups[arm, k, count, query.ids is self.encoder.ids, turn].append(place)
        choices = {}
        for (arm, k, *_), places in groups.items():
            queries = [questions[place].query for place in places]
            choices.update(zip(places, self._choose(queries, k, arm, explore_share), strict=True))
        return [choices[place] for place in range(len(questions))]

    def _choose(self, queries: list[Query], k: int, arm: str, share: float) -> list[Choice]:
        ids, users, items, mask = queries[0]
        everything = np.ones((1, len(ids)), bool)
        masks = [everything if query.mask is None else query.mask for query in queries]
        if arm == SHADOW or not ids:
            return [Choice(np.flatnonzero(each)[:k].tolist(), 1.0, 0.0, False) for each in masks]
        if len(queries) > 1:
            users = Features(*map(np.concatenate, zip(*(q.users for q in queries), strict=True)))
            if ids is not self.encoder.ids:
                items = Features(*map(np.stack, zip(*(q.items for q in queries), strict=True)))
            if any(query.mask is not None for query in queries):
                mask = np.concatenate(masks)
        policy = self.policies[arm]
        explores = not policy.fitted or (arm == LEARNING and share > 0)
        decided = policy.decide(users, items, k, mask, self.rng if explores else None, share)
        columns = (decided.slates, decided.probability, decided.log_probability, decided.explored)
        return [
            Choice([row for row in slate if row >= 0], *details)
            for slate, *details in zip(*(column.tolist() for column in columns), strict=True)
        ]
