"""Mend a model's broad errors on the log under evaluation, before its predictions are leaned on.

Weights on items remove a model's error to first order only. A handful of parameters, too few to
memorise anything, keep what is left small. The policy under test is not changed.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from jaxtyping import Bool
from scipy import optimize

from slatewise.evaluation.estimators import Outcome, PerRow, PerSlot, Slates, also_in, logits_of
from slatewise.evaluation.replay import Replay
from slatewise.slates.choice import CHOICE_MODELS, ChoiceModel

_SAMPLE = 24_000
"""Shown items that the choice model is refitted to."""
_SUREST = 0.97


class Recalibrated:
    def __init__(
        self, replay: Replay, choice: ChoiceModel, clicks: Bool[np.ndarray, "rows k"] | None
    ) -> None:
        """Where clicks were not reported, their predicted chances stand in for them."""
        self.choice, self.logged, self.target = choice, replay.logged, replay.target
        self._chosen = also_in(self.logged, self.target)
        self._clicks = self.logged.click if clicks is None else clicks
        if clicks is not None:
            self._refit_choice(clicks, *replay.opinions)
        self.reward = self.outcome(replay.reward.actual, [replay.reward])

    def outcome(
        self, actual: PerRow, hints: Sequence[Outcome], known: np.ndarray | slice = slice(None)
    ) -> Outcome:
        """Predict `actual` by least squares from the model's predictions, given the clicks."""
        ones = np.ones(self._clicks.shape)
        idle = np.stack([ones[:, 0], *(hint.idle for hint in hints)], -1)
        logged = np.stack([ones, self._chosen, *(hint.logged for hint in hints)], -1)
        target = np.stack([ones, ones, *(hint.target for hint in hints)], -1)
        design = np.column_stack([idle, (logged * self._clicks[..., None]).sum(1)])[known]
        scale = np.sqrt(np.square(design).sum(0)) + 1e-12
        weights = np.linalg.lstsq(design / scale, actual[known], rcond=1e-3)[0] / scale
        by_state, by_item = np.split(weights, [idle.shape[1]])
        return Outcome(actual, idle @ by_state, logged @ by_item, target @ by_item)

    def _refit_choice(self, clicks: np.ndarray, opinion: PerSlot, of_target: PerSlot) -> None:
        """The likeliest choice model, with logits that are linear in a few terms."""
        own, filled = self.choice, self.logged.items >= 0
        rows = slice(None, None, 1 + clicks.size // _SAMPLE)

        def terms(slates: Slates, chosen: np.ndarray | bool, opinion: PerSlot) -> np.ndarray:
            logits = logits_of(slates.attraction, own)
            return np.stack(np.broadcast_arrays(logits, 1, chosen, opinion), -1)

        logged = terms(self.logged, self._chosen, opinion)
        target, sample = terms(self.target, True, of_target), logged[rows].copy()
        count = logged.shape[-1]

        def mended(free: np.ndarray, terms: np.ndarray) -> PerSlot:
            return terms[..., 0] + terms @ free[:count]

        def chooser(kind: type[ChoiceModel] | None, free: np.ndarray) -> ChoiceModel:
            positions = np.concatenate([free[count:], np.full(clicks.shape[1], free[-1])])
            return kind.from_parameters(positions) if kind else own

        def loss(kind: type[ChoiceModel] | None, free: np.ndarray) -> float:
            new = mended(free, sample)
            likelihood = chooser(kind, free).log_likelihood(new, clicks[rows], filled[rows])
            # Each parameter must pay for itself, so the model's own choice wins a near tie.
            return float(free @ free / 2 + len(free) - likelihood.sum())

        def fitted(kind: type[ChoiceModel] | None, start: np.ndarray) -> optimize.OptimizeResult:
            options = {"maxiter": 25, "ftol": 1e-5}
            return optimize.minimize(partial(loss, kind), start, method="L-BFGS-B", options=options)

        fits: dict[type[ChoiceModel] | None, optimize.OptimizeResult] = {}
        fits[None] = fitted(None, np.zeros(count))
        for kind in CHOICE_MODELS:
            fits[kind] = fitted(kind, np.append(fits[None].x, np.zeros(3)))
        kind = min(fits, key=lambda kind: fits[kind].fun)
        free = fits[kind].x
        self.choice = best = chooser(kind, free)
        # A click that is thought certain would give whatever lies below it an unbounded weight.
        most = _SUREST * best.attraction(np.array(30.0))
        self.logged, self.target = (
            Slates.of(slates.items, best.attraction(mended(free, its)).clip(max=most), best)
            for slates, its in ((self.logged, logged), (self.target, target))
        )
