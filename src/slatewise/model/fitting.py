"""Maximum likelihood for the network, with decay and stopping set on held-out users."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from slatewise.model import holdout
from slatewise.model.adapting import with_new_weights
from slatewise.model.descent import UPDATES_PER_CALL, Descent
from slatewise.model.mixture import MANY_LATENTS
from slatewise.model.model import Model
from slatewise.model.network import Network
from slatewise.model.transitions import NONE, Transitions
from slatewise.model.workers import Workers
from slatewise.slates.choice import CHOICE_MODELS

DECAY_RANGE = (0.002, 0.5)
DECAY_STEP = 4.0
RESTART_DECAY = 0.1
POLISH_DECAY = 0.0125
"""New weights would miss the rare steps of many latents. The old ones are then trained to
convergence instead, with at least this decay."""
MOST_TUNED = 150_000
"""A log of more steps than this is fitted at one decay, which then makes little difference."""
NEW_LATENT = 20
"""A latent is new until this many steps have started in it."""
RARITY = 0.6
"""Online, a rare latent's steps are replayed in proportion to its count to the minus this."""


class Effort(NamedTuple):
    decay: float
    tune_decay: bool
    thorough: bool
    """True for a log, which is fitted once and to convergence."""
    restart: bool = False
    """Whether to try new weights too. A network fitted round after round sets in its ways."""
    frozen: bool = False
    workers: Workers = Workers()


class Fit(NamedTuple):
    model: Model
    decay: float
    updates: int
    held_out_loss: float
    choice_log_likelihood: dict[str, float]


def fit_model(
    model: Model,
    data: Transitions,
    latents: np.ndarray | None,
    effort: Effort,
    rng: np.random.Generator,
    progress: Callable[[int], None] | None = None,
    stress: np.ndarray | None = None,
) -> Fit:
    """Fit the network. Given each state's latent, rare latents are replayed more often.

    `stress` then scales each step's share of the replay. It must not depend on the step's outcome.
    """
    trial = _Trial(model, data, latents, effort, rng, progress, stress)
    best = trial.descend(model, effort.decay, effort.thorough)
    if effort.restart and model.mixture.rank <= MANY_LATENTS:
        fresh = trial.descend(with_new_weights(model, rng), min(effort.decay, RESTART_DECAY), True)
        # The old weights have been chosen on these held-out users many times, which flatters them.
        if fresh.held_out_loss < best.held_out_loss + 0.005:
            best = fresh
    elif effort.restart:
        polished = trial.descend(best.model, max(effort.decay, POLISH_DECAY), True)
        best = min(best, polished, key=lambda fit: fit.held_out_loss)
    elif effort.tune_decay and not (effort.thorough and data.steps > MOST_TUNED):
        for decay in (effort.decay / DECAY_STEP, effort.decay * DECAY_STEP):
            if DECAY_RANGE[0] <= decay <= DECAY_RANGE[1]:
                rival = trial.descend(model, decay, effort.thorough)
                if rival.held_out_loss < best.held_out_loss - 0.001:
                    best = rival
                    break
    return best._replace(updates=trial.updates)


class _Trial:
    """Runs of descent on one set of training users, all judged by the same held-out ones."""

    def __init__(
        self,
        model: Model,
        data: Transitions,
        latents: np.ndarray | None,
        effort: Effort,
        rng: np.random.Generator,
        progress: Callable[[int], None] | None,
        stress: np.ndarray | None,
    ) -> None:
        self.data, self.effort, self.progress, self.updates = data, effort, progress, 0
        training, held = holdout.split(data.person)
        weight, k = None, data.shown.shape[1]
        if latents is not None:
            counts = np.bincount(latents[data.state], minlength=model.mixture.rank)
            own = np.minimum(counts, counts.mean())[latents[data.state]]
            # The few steps that found a new latent are the only map to it, so none is held out.
            found = counts[latents[data.next_state]].clip(1)
            finds = (found < NEW_LATENT) & (data.next_state != NONE)
            weight = np.where(finds, np.minimum(own, found), own) ** -RARITY
            weight = weight if stress is None else weight * stress
            if not finds[held].all():
                training, held = np.union1d(training, np.flatnonzero(finds)), held[~finds[held]]
        self.draw = _sampler(training, weight, rng)
        judged = int(np.clip((200_000 if effort.thorough else 40_000) // k, 500, 30_000))
        if len(held) > judged:
            held, weight = _sampler(held, weight, rng)(judged), None
        self.judge = model.batch(data, held)
        self.judge_weight = None if weight is None else weight[held]
        self.token_uses = _token_uses(model, data)
        small = k > 20 or (effort.thorough and len(training) < 4000)
        self.rows_per_call = UPDATES_PER_CALL * (64 if small else 256)
        half_epoch = len(training) / self.rows_per_call / 2
        self.calls_per_check = int(np.clip(half_epoch, 1, 20)) if effort.thorough else 2

    def descend(self, start: Model, decay: float, patient: bool) -> Fit:
        most_checks, most_setbacks, tolerance = (60, 5, 2e-4) if patient else (12, 2, 1e-3)
        begin = partial(
            Descent,
            decay=decay,
            token_uses=self.token_uses,
            any_hidden=bool(self.data.hidden.any()),
            frozen=self.effort.frozen,
        )
        descent = begin(start) if self.effort.workers.size == 1 else None
        latest, best, pace, setbacks = start, None, 1.0, 0
        for _ in range(most_checks):
            if descent is None:
                latest = self._averaged(begin, latest, pace)
            else:
                latest = _advance(descent, self.data, pace, self._draws(self.calls_per_check))
            if self.progress:
                self.progress(self.updates)
            fit = self._judged(latest, decay)
            improved = best is None or fit.held_out_loss < best.held_out_loss - tolerance
            if best is None or fit.held_out_loss < best.held_out_loss:
                best = fit
            if not improved:
                setbacks, pace = setbacks + 1, 0.6 * pace
                if setbacks == most_setbacks:
                    break
        assert best is not None
        return best

    def _draws(self, calls: int) -> np.ndarray:
        self.updates += calls * UPDATES_PER_CALL
        return self.draw(calls * self.rows_per_call).reshape(calls, -1)

    def _averaged(self, begin: Callable[[Model], Descent], model: Model, pace: float) -> Model:
        """Local SGD (Stich, 2019): workers descend on their own rows, then weights are averaged.

        A worker keeps nothing between calls, so one that dies costs only a repeat.
        """
        workers, data = self.effort.workers, self.data
        calls = max(4, self.calls_per_check // workers.size)
        shares = [self._draws(calls) for _ in range(workers.size)]
        models = list(workers.map(lambda rows: _advance(begin(model), data, pace, rows), shares))
        weights = zip(*(each.net for each in models), strict=True)
        return model._replace(
            net=Network(*(np.mean(weight, 0) for weight in weights)),
            tokens=np.mean([each.tokens for each in models], 0),
        )

    def _judged(self, model: Model, decay: float) -> Fit:
        losses = model.losses(self.judge)
        choice, outcome, transition = (np.average(part, 0, self.judge_weight) for part in losses)
        best = _simplest_adequate(losses.choice)
        scores = {m.name: -float(loss) for m, loss in zip(CHOICE_MODELS, choice, strict=True)}
        total = float(choice[best] + outcome + transition)
        return Fit(model._replace(choice_index=best), decay, 0, total, scores)


def _advance(descent: Descent, data: Transitions, pace: float, calls: np.ndarray) -> Model:
    for steps in calls:
        descent.run(descent.start.batch(data, steps), pace)
    return descent.model()


def _simplest_adequate(losses: np.ndarray) -> int:
    """The choice model to use, from each step's loss under each. A later one must win clearly."""
    best = 0
    for rival in range(1, losses.shape[1]):
        saved = losses[:, best] - losses[:, rival]
        if saved.mean() > 0.001 + 2 * saved.std() / len(saved) ** 0.5:
            best = rival
    return best


def _sampler(
    steps: np.ndarray, weight: np.ndarray | None, rng: np.random.Generator
) -> Callable[[int], np.ndarray]:
    if weight is None:
        return lambda count: steps[rng.integers(len(steps), size=count)]
    pool = np.repeat(steps, rng.multinomial(max(8 * len(steps), 50_000), _shares(weight[steps])))
    return lambda count: pool[rng.integers(len(pool), size=count)]


def _shares(weight: np.ndarray) -> np.ndarray:
    return weight / weight.sum()


def _token_uses(model: Model, data: Transitions) -> np.ndarray:
    """How often each token occurs, so that its prior is counted once per pass over the data."""
    uses = np.zeros(len(model.tokens))
    for table, rows in ((data.users, data.state), (data.items, data.shown)):
        if table.tokens.shape[1]:
            row_uses = np.zeros(len(table.tokens) + 1)
            for part in np.array_split(rows, 1 + rows.size // 10_000_000):
                row_uses += np.bincount(part.ravel() + 1, minlength=len(row_uses))
            for column in table.tokens.T:
                uses += np.bincount(column, row_uses[1:], len(uses))
    return uses
