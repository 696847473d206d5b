"""The best slate under one stance, from a list of candidates of any length."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from slatewise.learning.catalogue import BLOCK, Catalogue, Items, in_blocks
from slatewise.learning.covariance import features, uncertainty
from slatewise.learning.critic import NO_CRITIC, Critic
from slatewise.learning.planning import Plan
from slatewise.learning.scorer import Folded, Scorer
from slatewise.model.model import Model, Users
from slatewise.slates.arrays import pick, put, top
from slatewise.slates.choice import Candidates, Mask, Slates, allowed_only

SHORTLIST = 24
"""With k, how many items of a long list get their bonus worked out in one round."""
PAIRS_AT_ONCE = 100_000
OPENED_SHARE = 0.03
"""The share of an index's cells whose items are scored."""


class Stance(NamedTuple):
    """A plan with the α that it was made under: above 0 is hopeful, below 0 cautious."""

    plan: Plan
    alpha: float
    critic: Critic = NO_CRITIC
    """Adds to the plan's values."""


class Search:
    def __init__(self, model: Model, stance: Stance, whitening: np.ndarray) -> None:
        self.model, self.stance, self.whitening = model, stance, whitening
        self.choice = model.choice()
        self._scorers: dict[int, Scorer] = {}

    def best_slates(
        self, users: Users, items: Items, k: int, mask: Mask
    ) -> tuple[Slates, Candidates]:
        """The slates, and every candidate's attraction."""
        attraction, gain = self.gains(users, items)
        if not self.stance.alpha:
            return self.choice.best_slates(attraction, gain, k, mask), attraction
        # A bonus costs several times a score, so a long list gets it only where it may matter.
        # A penalty can only lower an item, so a slate whose items all have theirs is the best.
        lacking, size = gain.__array_namespace__().ones(gain.shape, bool), SHORTLIST + k
        slates = self.choice.best_slates(attraction, gain, k, mask)
        while (pick(lacking, slates) & (slates >= 0)).any():
            worth = attraction * (gain - self.choice.bar(attraction, gain, slates))
            ranked = (allowed_only(allowed_only(by, mask), lacking) for by in (worth, attraction))
            rows = np.hstack([slates, *(top(by, size) for by in ranked)])
            bonus = self.stance.alpha * self._unsure(users, items, rows)
            gain = put(gain, rows, pick(gain, rows) + bonus * pick(lacking, rows))
            lacking, size = put(lacking, rows, False), min(4 * size, PAIRS_AT_ONCE // len(gain) + k)
            slates = self.choice.best_slates(attraction, gain, k, mask)
            if self.stance.alpha > 0:
                break
        return slates, attraction

    def _unsure(self, users: Users, items: Items, rows: Slates) -> Float[np.ndarray, "users n"]:
        shared = items.values.ndim == 2
        chosen = items.at(rows if shared else (np.arange(len(rows))[:, None], rows))
        predicted = self.model.predict(users, self.model.see_items(chosen))
        return uncertainty(features(predicted), self.whitening)

    def gains(self, users: Users, items: Items) -> tuple[Candidates, Candidates]:
        """Each candidate's attraction and gain, before any bonus. They may lie on a GPU."""
        model, n = self.model, items.values.shape[-2]
        scorer = self._scorer(model.item_inputs(items.tokens))
        folded, count = scorer.fold(users), len(users.state)
        if not isinstance(items, Catalogue):
            blocks = in_blocks(model, items) if n > BLOCK else [model.see_items(items)]
        elif items.accelerated:
            return scorer.on_device(folded, items.on_device(model))
        else:
            blocks = items.blocks(model)
        if count * n <= BLOCK:
            return scorer(folded, *blocks)
        attraction, gain = np.empty((2, count, n), np.float32)
        each = max(1, BLOCK // n)
        for start, block in zip(range(0, n, BLOCK), blocks, strict=True):
            for first in range(0, count, each):
                rows = slice(first, first + each)
                at = rows, slice(start, start + BLOCK)
                own = Folded(*(part[rows] for part in folded))
                attraction[at], gain[at] = scorer(own, block if block.ndim == 2 else block[rows])
        return attraction, gain

    def likely_rows(self, user: Users, catalogue: Catalogue, k: int, mask: Mask) -> np.ndarray:
        """The rows worth ranking for one user: the best in the cells whose centres score best."""
        cells = catalogue.cells(self.model)
        scorer = self._scorer(cells.inputs.shape[1])
        folded = scorer.fold(user)
        attraction, gain = scorer(folded, cells.centres)
        best = self.choice.best_slates(attraction, gain, k)
        worth = attraction * (gain - self.choice.bar(attraction, gain, best))
        # A cell's best item beats its centre, so which of the two scores counts is left open.
        place = np.minimum(*((-by[0]).argsort().argsort() for by in (attraction * gain, worth)))
        opened = np.sort(place.argsort()[: int(OPENED_SHARE * len(place)) + k])
        spans = [slice(*cells.starts[cell : cell + 2].tolist()) for cell in opened.tolist()]
        rows = np.concatenate([cells.rows[span] for span in spans])
        inputs = np.concatenate([cells.inputs[span] for span in spans])
        scored = [scorer(folded, inputs[at : at + BLOCK]) for at in range(0, len(rows), BLOCK)]
        attraction, gain = (np.hstack(column) for column in zip(*scored, strict=True))
        kept = self.choice.best_slates(attraction, gain, k, None if mask is None else mask[:, rows])
        if (kept < 0).any():
            return np.arange(len(cells.rows))
        worth = attraction * (gain - self.choice.bar(attraction, gain, kept))
        return rows[np.union1d(kept, top(worth, 4 * k)) if self.stance.alpha else kept[0]]

    def _scorer(self, inputs: int) -> Scorer:
        if inputs not in self._scorers:
            self._scorers[inputs] = Scorer(self.model, self.stance.plan, self.stance.critic, inputs)
        return self._scorers[inputs]
