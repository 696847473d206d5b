"""Small worlds with known truth, and hand-made models of them that are wrong in chosen ways."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slatewise.model.transitions import NONE, Features, Transitions
from slatewise.slates.arrays import pick
from slatewise.slates.choice import Cascade, Independent, Logit


class Scores(NamedTuple):
    attraction: np.ndarray
    reward: np.ndarray
    later: np.ndarray
    leave: np.ndarray
    idle_reward: np.ndarray
    idle_later: np.ndarray
    idle_leave: np.ndarray


def choice_model(name, k, fade=0.75):
    seen = fade ** np.arange(k)
    return {
        "logit": Logit(seen),
        "independent": Independent(seen),
        "cascade": Cascade(np.array(0.3), np.array(fade)),
    }[name]


@dataclass
class Model:
    """Scores that are bilinear in the features. It stands in for both the truth and a policy."""

    choice: object
    taste: np.ndarray
    pay: np.ndarray
    base: float

    def logits(self, users, items):
        return (items @ (users[:, : len(self.taste)] @ self.taste)[..., None])[..., 0] + self.base

    def score(self, users, items):
        logits = self.logits(users.values, items.values)
        reward = np.broadcast_to(np.exp(items.values @ self.pay), logits.shape)
        idle = np.zeros(len(logits))
        attraction = self.choice.attraction(logits)
        return Scores(attraction, reward, 0 * logits, 0 * logits, idle, idle, idle)

    def best_slates(self, scores, k, mask):
        return self.choice.best_slates(scores.attraction, scores.reward, k, mask)


@dataclass
class World:
    n: int = 20
    k: int = 3
    choice: str = "logit"
    base: float = -1.5
    logger: str = "softmax"
    hidden: int = 0
    """How many of the user's four features the logging policy sees but the log lacks."""
    error: float = 0.3
    fade: float = 0.75
    believed_choice: str | None = None
    believed_fade: float = 0.75
    seed: int = 0

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.items = rng.normal(size=(self.n, 4))
        taste, pay = rng.normal(size=(4, 4)) / 4, rng.normal(size=4) / 5
        self.truth = Model(choice_model(self.choice, self.k, self.fade), taste, pay, self.base)
        self.model = Model(
            choice_model(self.believed_choice or self.choice, self.k, self.believed_fade),
            (taste + self.error * rng.normal(size=(4, 4)) / 4)[: 4 - self.hidden],
            pay + self.error * rng.normal(size=4) / 5,
            self.base + self.error * rng.normal(),
        )

    def log(self, rows, seed):
        """Steps, their probabilities, and the model's true reward per slate on these requests."""
        rng = np.random.default_rng([self.seed, seed])
        users = rng.normal(size=(rows, 4))
        users[:, 0] = 1
        shown, probability = self._logged(self.truth.logits(users, self.items), rng)
        seen, items = Features.dense(users[:, : 4 - self.hidden]), Features.dense(self.items)
        truth = self.truth.score(Features.dense(users), items)
        clicks = self._clicks(pick(truth.attraction, shown), rng)
        chosen = self.model.best_slates(self.model.score(seen, items), self.k, None)
        chances = self.truth.choice.click_chances(pick(truth.attraction, chosen))
        row = np.arange(rows)
        steps = Transitions(
            *(seen, items, np.arange(self.n)[None], row, 0 * row + NONE, 0 * row, shown, clicks),
            hidden=row < 0,
            reward=(clicks * pick(truth.reward, shown)).sum(1),
            left=row < 0,
            visit=row // 10,
            person=row // 10,
        )
        return steps, probability, (chances * pick(truth.reward, chosen)).sum(1).mean()

    def _logged(self, logits, rng):
        rows = np.arange(len(logits))
        if self.logger == "top half":
            logits = np.where(logits > np.median(logits, 1, keepdims=True), 0.0, -np.inf)
        if self.logger == "epsilon slates":
            greedy = np.argsort(-logits)[:, : self.k]
            uniform = np.argsort(rng.random(logits.shape))[:, : self.k]
            shown = np.where(rng.random((len(rows), 1)) < 0.3, uniform, greedy)
            return shown, 0.7 * (shown == greedy).all(1) + 0.3 / np.prod(self.n - np.arange(self.k))
        free, shown, probability = np.ones(logits.shape), [], 1.0
        for _ in range(self.k):
            uniform = free / free.sum(1, keepdims=True)
            soft = free * np.exp(logits)
            soft /= soft.sum(1, keepdims=True)
            greedy = np.eye(self.n)[soft.argmax(1)]
            chances = {
                "uniform": uniform,
                "softmax": soft,
                "top half": soft,
                "mixed": 0.7 * soft + 0.3 * uniform,
                "epsilon items": 0.7 * greedy + 0.3 * uniform,
                "greedy": greedy,
            }[self.logger]
            shown.append((chances.cumsum(1) < rng.random((len(rows), 1))).sum(1))
            probability = probability * chances[rows, shown[-1]]
            free[rows, shown[-1]] = 0
        return np.stack(shown, 1), probability

    def _clicks(self, attraction, rng):
        choice = self.truth.choice
        if self.choice == "logit":
            taken = (
                choice.click_chances(attraction).cumsum(1) < rng.random((len(attraction), 1))
            ).sum(1)
            return taken[:, None] == np.arange(self.k)
        if self.choice == "independent":
            return rng.random(attraction.shape) < choice.click_chances(attraction)
        liked = rng.random(attraction.shape) < attraction
        stops = rng.random(liked.shape) > np.where(liked, choice.after_click, choice.after_skip)
        return liked & (stops.cumsum(1) == stops)
