"""Put logged requests to a policy, and keep what the estimators need of each answer."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from slatewise.evaluation.estimators import (
    Coverage,
    Outcome,
    PerRow,
    PerSlot,
    Slates,
    logits_of,
)
from slatewise.evaluation.logging_policy import (
    Menus,
    StandIn,
    fit_stand_in,
    item_chances,
    log_slate_chance,
)
from slatewise.evaluation.second_opinion import Pairs, fit_taste
from slatewise.model.transitions import NONE, Features, Transitions
from slatewise.slates.arrays import pick

if TYPE_CHECKING:
    from slatewise.learning.policy import Policy, Scores

LONGEST_FOR_ITEMS = 40
"""Weights on items cost k² a row, so longer slates get weights on whole slates only."""
_BLOCK = 200_000
"""Pairs of a user and an item that are scored at a time."""
_SHOWN_SAMPLE = 30_000
_VALUES, _TOKENS = 48, 48
"""How many numbers, and how many of the commonest tokens, the stand-in sees of each side."""


class Replay(NamedTuple):
    logged: Slates
    target: Slates
    reward: Outcome
    leave: Outcome
    later: Outcome
    """Its `actual` is unknown, and zero."""
    coverages: tuple[Coverage, ...]
    """Empty where items cannot be weighted."""
    opinions: tuple[PerSlot, PerSlot]
    """The second opinion on the logged items and on the target's."""


def replay(policy: "Policy", steps: Transitions, probability: PerRow | None) -> Replay:
    """Every step needs a menu that holds its slate. The target's slate is as long as the logged."""
    requests = _Requests(policy, steps)
    # Whatever is fitted here is fitted to one half of the rows and used on the other.
    halves = [np.arange(start, steps.steps, 2) for start in (0, 1)]
    parts = []
    for rows, others in zip(halves, halves[::-1], strict=True):
        stand_ins, taste = [], None
        if probability is not None and suits_item_weights(steps):
            others = np.random.default_rng(0).permutation(others)
            sample = others[: requests.per_block]
            stand_ins = [StandIn(), requests.stand_in(sample, probability[sample])]
            taste = requests.missed_taste(others[: _SHOWN_SAMPLE // steps.shown.shape[1]])
        parts += [requests.answer(b, stand_ins, taste, probability) for b in requests.blocks(rows)]
    return _joined(parts, np.argsort(np.concatenate(halves)))


def suits_item_weights(steps: Transitions) -> bool:
    rows, k = steps.shown.shape
    return rows > 1 and 1 < k <= LONGEST_FOR_ITEMS and not steps.hidden.any()


class _Requests:
    def __init__(self, policy: "Policy", steps: Transitions) -> None:
        self.policy, self.steps = policy, steps
        self.per_block = max(1, _BLOCK // steps.menus.shape[1])
        self.describe_users, self.describe_items = _Design(steps.users), _Design(steps.items)
        offered = np.bincount(steps.menu, minlength=len(steps.menus)).repeat(steps.menus.shape[1])
        rows = len(steps.items.values) + 1
        offers = np.bincount(steps.menus.ravel() % rows, offered, rows)
        shows = np.bincount(steps.shown.ravel() % rows, minlength=rows)
        self.popularity = np.log((shows + 1) / (offers + offers.sum() / shows.sum()))

    def blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (rows[at : at + self.per_block] for at in range(0, len(rows), self.per_block))

    def stand_in(self, rows: np.ndarray, probability: PerRow) -> StandIn:
        scores, allowed, shown = self._scored(rows)
        return fit_stand_in(self._menus(rows, scores, allowed, shown), probability)

    def missed_taste(self, rows: np.ndarray) -> np.ndarray:
        steps, choice = self.steps, self.policy.choice
        shown = steps.shown[rows]
        scores = self.policy.score(steps.users.at(steps.state[rows]), steps.items.at(shown))
        logits = logits_of(scores.attraction, choice)
        return fit_taste(self._pairs(rows, shown), logits, steps.clicks[rows], shown >= 0, choice)

    def _pairs(self, rows: np.ndarray, items: np.ndarray) -> Pairs:
        distinct, place = np.unique(items, return_inverse=True)
        users = self.describe_users(self.steps.state[rows])
        return Pairs(users, self.describe_items(distinct)[place])

    def answer(
        self, rows: np.ndarray, stand_ins: list[StandIn], taste: Any, probability: Any
    ) -> Replay:
        scores, allowed, shown = self._scored(rows)
        sizes = (shown >= 0).sum(1)
        chosen = np.full(shown.shape, NONE)
        for size in np.unique(sizes).tolist():
            alike = sizes == size
            theirs = type(scores)(*(column[alike] for column in scores))
            chosen[alike, :size] = self.policy.best_slates(theirs, size, allowed[alike])

        def outcome(actual: np.ndarray, consumed: np.ndarray, idle: np.ndarray) -> Outcome:
            gains = (pick(consumed, slates) - idle[:, None] for slates in (shown, chosen))
            return Outcome(actual.astype(float), idle.astype(float), *gains)

        coverages, opinions = [], (np.zeros(shown.shape), np.zeros(shown.shape))
        if stand_ins:
            menus = self._menus(rows, scores, allowed, shown)
            opinion = Pairs(menus.users, menus.items).scores(taste)
            opinions = pick(opinion, shown), pick(opinion, chosen)
            for weights in (stand_in.weights(menus) for stand_in in stand_ins):
                log_ratio = log_slate_chance(weights, shown) - np.log(probability[rows])
                coverages.append(Coverage(log_ratio, pick(item_chances(weights, sizes), chosen)))
        choice = self.policy.choice
        return Replay(
            Slates.of(shown, pick(scores.attraction, shown), choice),
            Slates.of(chosen, pick(scores.attraction, chosen), choice),
            outcome(self.steps.reward[rows], scores.reward, scores.idle_reward),
            outcome(self.steps.left[rows], scores.leave, scores.idle_leave),
            outcome(np.zeros(len(rows)), scores.later, scores.idle_later),
            tuple(coverages),
            opinions,
        )

    def _scored(self, rows: np.ndarray) -> tuple["Scores", np.ndarray, np.ndarray]:
        """The candidates' scores, which of them are real, and where the logged slate is in them."""
        steps = self.steps
        menus, shown = steps.menus[steps.menu[rows]], steps.shown[rows]
        items = steps.items.at(menus[0] if (menus == menus[0]).all() else menus)
        scores = self.policy.score(steps.users.at(steps.state[rows]), items)
        places = (menus[:, None] == shown[..., None]).argmax(-1)
        return scores, menus != NONE, np.where(shown == NONE, NONE, places)

    def _menus(
        self, rows: np.ndarray, scores: "Scores", allowed: np.ndarray, shown: np.ndarray
    ) -> Menus:
        menus = self.steps.menus[self.steps.menu[rows]]
        pull = np.maximum(scores.attraction, 1e-9)
        pay = scores.reward / (np.abs(scores.reward).max(1, keepdims=True) + 1e-9)
        hints = np.stack([self.popularity[menus], np.log(pull), pay, pay * pull / (1 + pull)], -1)
        return Menus(*self._pairs(rows, menus), hints.astype(np.float32), allowed, shown)


class _Design:
    """Rows of a table as plain numbers: a constant, standardised values and common tokens."""

    def __init__(self, table: Features) -> None:
        self.table = table
        sample = table.at(slice(None, None, 1 + len(table.values) // 20_000))
        values = sample.values[:, :_VALUES].astype(float)
        self.centre, self.scale = values.mean(0), values.std(0) + 1e-9
        tokens, counts = np.unique(sample.tokens[sample.tokens > 0], return_counts=True)
        self.common = tokens[np.argsort(-counts, kind="stable")[:_TOKENS]]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        values, tokens = self.table.at(rows)
        values = ((values[:, :_VALUES] - self.centre) / self.scale).clip(-10, 10)
        has = (tokens[..., None] == self.common).any(1)
        return np.column_stack([np.ones(len(rows)), values, has]).astype(np.float32)


def _joined(parts: Any, order: np.ndarray) -> Any:
    """Nested tuples of arrays, joined along their rows and put in order."""
    first = parts[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)[order]
    columns = (_joined(column, order) for column in zip(*parts, strict=True))
    return getattr(first, "_make", tuple)(columns)
