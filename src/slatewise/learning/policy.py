"""The one way to decide: score the candidates, solve for the best slate, and perhaps explore."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from slatewise.devices import one_blas_thread
from slatewise.learning.catalogue import BLOCK, Catalogue, Items, in_blocks
from slatewise.learning.covariance import features, uncertainty
from slatewise.learning.critic import IDLE
from slatewise.learning.duplicates import order_duplicates
from slatewise.learning.exploration import Decisions, Fixed, Part, Probe, Softmax, mix
from slatewise.learning.novelty import Novelty
from slatewise.learning.paper import SlateBonus, optimistic_slates
from slatewise.learning.search import Search, Stance
from slatewise.learning.settings import Settings
from slatewise.model.model import Model, Users
from slatewise.model.transitions import Features, Transitions
from slatewise.slates.arrays import Array, pick
from slatewise.slates.choice import Candidates, ChoiceModel, Logit, Mask, Slates

FEW = 64
"""Up to this many candidates, one plain pass that gives every bonus is quicker than a search."""
PAIRS_AT_ONCE = 1_000_000
"""Pairs of a user and an item decided at once, which bounds the memory of a large batch."""
PAIRS_ON_DEVICE = 32_000_000
THREADED_PAIRS = 256
"""For fewer pairs than this, BLAS keeps to one thread by itself."""


class Scores(NamedTuple):
    """In the reward's own units. `idle` is what follows no click."""

    attraction: Float[Array, "users n"]
    reward: Float[Array, "users n"]
    later: Float[Array, "users n"]
    bonus: Float[Array, "users n"]
    leave: Float[Array, "users n"]
    idle_reward: Float[Array, " users"]
    idle_later: Float[Array, " users"]
    idle_leave: Float[Array, " users"]

    @property
    def gain(self) -> Float[Array, "users n"]:
        """Q(s, i) − Q(s, no click)."""
        return self.reward + self.later + self.bonus - (self.idle_reward + self.idle_later)[:, None]


class Knowledge(NamedTuple):
    """All that deciding needs."""

    model: Model
    greedy: Stance
    hopeful: Stance
    whitening: Float[np.ndarray, "features features"]
    slate_bonus: SlateBonus
    novelty: Novelty


@dataclass(frozen=True, eq=False)
class Policy:
    """Immutable, so that threads can share one. Inputs are trusted: `Agent` checks them."""

    settings: Settings
    knowledge: Knowledge | None = None
    orders_duplicates: bool = True
    """Whether identical items keep the caller's order. Otherwise rounding decides among them."""

    @property
    def fitted(self) -> bool:
        return self.knowledge is not None

    @property
    def known(self) -> Knowledge:
        assert self.knowledge is not None, "nothing has been learned yet"
        return self.knowledge

    @cached_property
    def choice(self) -> ChoiceModel:
        return self.known.model.choice() if self.fitted else Logit.from_parameters(np.zeros(1000))

    def myopic(self) -> "Policy":
        """This policy with no future value. Its pessimism and its exploration bonus remain."""
        if self.knowledge is None:
            return self
        greedy, hopeful = map(_remove_future_value, (self.known.greedy, self.known.hopeful))
        return replace(self, knowledge=self.knowledge._replace(greedy=greedy, hopeful=hopeful))

    @cached_property
    def _greedy(self) -> Search:
        return Search(self.known.model, self.known.greedy, self.known.whitening)

    @cached_property
    def _hopeful(self) -> Search:
        return Search(self.known.model, self.known.hopeful, self.known.whitening)

    def score(self, users: Features, items: Items, hopeful: bool = False) -> Scores:
        """`items` has one list of candidates per user, or one list for all."""
        known = self.known
        return self._scores(users, items, [known.hopeful if hopeful else known.greedy])[0]

    def _scores(self, users: Features, items: Items, stances: list[Stance]) -> list[Scores]:
        model, count, n = self.known.model, len(users.values), items.values.shape[-2]
        if count > 1 and count * n > BLOCK:
            groups = _groups(users, items, None, max(1, BLOCK // n))
            parts = [self._scores(some, own, stances) for some, own, _ in groups]
            return [
                Scores(*map(np.concatenate, zip(*column, strict=True)))
                for column in zip(*parts, strict=True)
            ]
        seen = model.see_users(users)
        idle = model.predict_idle(seen)
        idle_later = [stance.plan.later(seen, idle) for stance in stances]
        inputs = items.blocks(model) if isinstance(items, Catalogue) else in_blocks(model, items)
        blocks = [self._item_scores(seen, block, stances, idle_later) for block in inputs]
        scores = []
        for stance, later, own in zip(stances, idle_later, zip(*blocks, strict=True), strict=True):
            if stance.critic.exists:
                later = later + (1 - idle.leave) * stance.critic(seen.state)[:, IDLE, None]
            by_item = [np.concatenate(column, 1) for column in zip(*own, strict=True)]
            scores.append(Scores(*by_item, *(x[:, 0] for x in (idle.reward, later, idle.leave))))
        return scores

    def _item_scores(
        self, users: Users, items: Array, stances: list[Stance], idle_later: list[Array]
    ) -> list[tuple]:
        """The per-item fields of `Scores`, for each stance."""
        each = self.known.model.predict(users, items)
        unsure = 0 * each.reward
        if any(stance.alpha for stance in stances):
            unsure = uncertainty(features(each), self.known.whitening)
        scores = []
        for (plan, alpha, critic), none in zip(stances, idle_later, strict=True):
            later = plan.after(users, each, none)
            if critic.exists:
                later = later + (1 - each.leave) * critic.ahead(users.state, items)
            scores.append((each.attraction, each.reward, later, alpha * unsure, each.leave))
        return scores

    def phi(self, users: Features, items: Features) -> Float[np.ndarray, "users n rank"]:
        model = self.known.model
        return model.predict(model.see_users(users), model.see_items(items)).phi

    def best_slates(self, scores: Scores, k: int, mask: Mask = None) -> Slates:
        return self.choice.best_slates(scores.attraction, scores.gain, k, mask)

    def click_chances(self, scores: Scores, slates: Slates) -> Float[np.ndarray, "users k"]:
        return self.choice.slate_chances(scores.attraction, slates)

    def expected_reward(self, scores: Scores, slates: Slates) -> Float[np.ndarray, " users"]:
        extra = pick(scores.reward, slates) - scores.idle_reward[:, None]
        return scores.idle_reward + (self.click_chances(scores, slates) * extra).sum(1)

    def expected_value(self, scores: Scores, slates: Slates) -> Float[np.ndarray, " users"]:
        """Reward now and later, without any bonus."""
        extra = pick(scores.later, slates) - scores.idle_later[:, None]
        later = scores.idle_later + (self.click_chances(scores, slates) * extra).sum(1)
        return self.expected_reward(scores, slates) + later

    def loss(self, data: Transitions) -> Float[np.ndarray, " steps"]:
        """The negative log-likelihood of each step's clicks, reward and leaving."""
        model = self.known.model
        parts = np.array_split(np.arange(data.steps), 1 + data.shown.size // 50_000)
        return np.concatenate(
            [
                losses.choice[:, model.choice_index] + losses.outcome + np.log(model.reward_spread)
                for losses in (model.losses(model.batch(data, steps)) for steps in parts)
            ]
        )

    def decide(
        self,
        users: Features,
        items: Items,
        k: int,
        mask: Mask = None,
        rng: np.random.Generator | None = None,
        share: float = 1.0,
        survey: np.ndarray | float = 0.0,
        progress: Callable[[int], None] | None = None,
    ) -> Decisions:
        """Greedy slates, or with `rng` exploring ones.

        `share` bounds the chance of leaving the greedy slate. Where `survey` is above 0, the
        user gets probes at that rate and greedy slates otherwise, instead of hopeful ones.
        """
        count, n = len(users.values), items.values.shape[-2]
        if n == 0 or count == 0:
            return Decisions.from_greedy(np.full((count, k), -1))
        each = max(1, min(PAIRS_AT_ONCE // n, 512))
        if (count > each or progress) and isinstance(items, Features) and items.values.ndim == 2:
            items = Catalogue(items)
        if rng is None and isinstance(items, Catalogue) and items.accelerated:
            each = max(1, min(PAIRS_ON_DEVICE // n, 512))
        if count > each or progress:
            rates = np.split(np.broadcast_to(survey, count), range(each, count, each))
            parts = []
            for rate, (some, own, allowed) in zip(
                rates, _groups(users, items, mask, each), strict=True
            ):
                parts.append(self.decide(some, own, k, allowed, rng, share, rate))
                if progress:
                    progress(min(count, each * len(parts)))
            return Decisions(*map(np.concatenate, zip(*parts, strict=True)))
        if count * n <= THREADED_PAIRS:
            return self._decide_at_once(users, items, k, mask, rng, share, survey)
        with one_blas_thread():
            return self._decide_at_once(users, items, k, mask, rng, share, survey)

    def _decide_at_once(
        self,
        users: Features,
        items: Items,
        k: int,
        mask: Mask,
        rng: np.random.Generator | None,
        share: float,
        survey: np.ndarray | float,
    ) -> Decisions:
        count = len(users.values)
        if self.knowledge is None:
            uniform = Softmax(np.zeros((count, items.values.shape[-2])), mask)
            slates = uniform.draw(k, rng or np.random.default_rng())
            return Decisions.from_samples(slates, uniform.compute_log_probability(slates))
        if rng is None or self.settings.explore == "none":
            return Decisions.from_greedy(self._greedy_slates(users, items, k, mask))
        greedy, parts = self._ways_to_explore(users, items, k, mask, survey)
        departure = np.maximum(sum(rate for rate, _ in parts), share)
        departure = np.maximum(departure, 1e-12)
        return mix(greedy, [(rate * share / departure, part) for rate, part in parts], rng)

    def _order_duplicates(self, slates: Slates, items: Items, mask: Mask) -> Slates:
        if not self.orders_duplicates:
            return slates
        if isinstance(items, Catalogue):
            return items.duplicates.order_slates(slates, mask)
        return order_duplicates(slates, items, mask)

    def _greedy_slates(self, users: Features, items: Items, k: int, mask: Mask) -> Slates:
        return self._order_duplicates(self._search_greedy(users, items, k, mask), items, mask)

    def _search_greedy(self, users: Features, items: Items, k: int, mask: Mask) -> Slates:
        search = self._greedy
        if isinstance(items, Catalogue) and items.indexed:
            slates = []
            for user, _, allowed in _groups(users, items, mask, 1):
                rows = search.likely_rows(search.model.see_users(user), items, k, allowed)
                allowed = None if allowed is None else allowed[:, rows]
                slate = self._search_greedy(user, items.at(rows), k, allowed)
                slates.append(np.where(slate < 0, -1, rows[slate]))
            return np.concatenate(slates)
        if search.stance.alpha and items.values.shape[-2] <= BLOCK:
            return self.best_slates(self.score(users, items), k, mask)
        return search.best_slates(search.model.see_users(users), items, k, mask)[0]

    def _ways_to_explore(
        self, users: Features, items: Items, k: int, mask: Mask, survey: np.ndarray | float
    ) -> tuple[Slates, list[Part]]:
        known, style = self.known, self.settings.explore
        if style == "epsilon":
            uniform = Softmax(np.zeros((len(users.values), items.values.shape[-2])), mask)
            return self._greedy_slates(users, items, k, mask), [(self.settings.epsilon, uniform)]
        if style == "boltzmann":
            attraction, gain = map(
                np.asarray, self._greedy.gains(known.model.see_users(users), items)
            )
            greedy = self._greedy_slates(users, items, k, mask)
            worth = attraction * (gain - self.choice.bar(attraction, gain, greedy))
            worth = (worth - worth.max(1, keepdims=True)) / (worth.std(1, keepdims=True) + 1e-12)
            return greedy, [(1.0, Softmax((worth / self.settings.temperature).clip(-300), mask))]
        greedy, hopeful, attraction = self._greedy_and_hopeful(users, items, k, mask)
        is_same = greedy.tobytes() == hopeful.tobytes()
        greedy = self._order_duplicates(greedy, items, mask)
        hopeful = greedy if is_same else self._order_duplicates(hopeful, items, mask)
        probe = Probe(self.choice, np.asarray(attraction), mask)
        if style == "paper":
            return greedy, [(survey, probe), (1 - survey, Fixed(hopeful))]
        latent = known.model.mixture.latent(known.model.user_scaler(users.values))
        new = known.novelty.probe_rate[latent].astype(float) * self.settings.probes
        rate = np.maximum(new, survey * self.settings.probes)
        # A probe's fillers take many clicks, always for the same few items. Where all is new, a
        # slate of the least tried items teaches something with every click.
        untried, fresh = np.zeros_like(probe.attraction), np.flatnonzero(new > 0.05)
        if len(fresh):
            own = items.at(... if items.values.ndim == 2 else fresh)
            novelty = known.novelty.of_items(latent[fresh], known.model.see_items(own))
            untried[fresh] = 2 * np.log(novelty + 0.02)
        parts = [(rate - 0.8 * new, probe), (0.8 * new, Softmax(untried, mask))]
        return greedy, [*parts, ((1 - rate) * (survey == 0), Fixed(hopeful))]

    def _greedy_and_hopeful(
        self, users: Features, items: Items, k: int, mask: Mask
    ) -> tuple[Slates, Slates, Candidates]:
        """The best slates without the bonus and with it, and each candidate's attraction."""
        known, model = self.known, self.known.model
        same = known.hopeful.critic.exists
        if self.settings.explore == "ucb" and (same or items.values.shape[-2] > FEW):
            seen = model.see_users(users)
            greedy, attraction = self._greedy.best_slates(seen, items, k, mask)
            if same:
                return greedy, greedy, attraction
            return greedy, self._hopeful.best_slates(seen, items, k, mask)[0], attraction
        plain, hoped = self._scores(users, items, [known.greedy, known.hopeful])
        if self.settings.explore == "paper":
            seen = model.see_users(users)
            predicted = (
                model.predict(seen, model.see_items(items.at(...))),
                model.predict_idle(seen),
            )
            bonus = known.slate_bonus
            hopeful = optimistic_slates(self.choice, bonus, *predicted, hoped.gain, k, mask)[0]
        else:
            hopeful = self.best_slates(hoped, k, mask)
        return self.best_slates(plain, k, mask), hopeful, plain.attraction


def _remove_future_value(stance: Stance) -> Stance:
    plan = stance.plan
    return Stance(plan._replace(values=0 * plan.values, ahead=0 * plan.ahead), stance.alpha)


def _groups(
    users: Features, items: Items, mask: Mask, each: int
) -> Iterator[tuple[Features, Items, Mask]]:
    """The users, `each` at a time, with their own candidates and mask."""
    for at in range(0, len(users.values), each):
        rows = slice(at, at + each)
        own = items if items.values.ndim == 2 else items.at(rows)
        yield users.at(rows), own, None if mask is None else mask[rows]
