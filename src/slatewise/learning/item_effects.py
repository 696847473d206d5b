"""Whether the later effects that a model predicts for items occur for validation users.

The return that followed each step is regressed on the predicted future advantage of its items. A
slope of 1 means that the predictions are right, and 0 that they are noise. The advantage is that
under the logging policy, since the logged returns are that policy's.

Only the part of the advantage that the state does not determine is evidence. The instrument is
therefore the advantage minus that of the slates that were shown in the most similar states.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri, stdtr

from slatewise.learning.planning import Anchors, Dynamics, Plan, plan
from slatewise.learning.returns import compute_future_returns, compute_state_values
from slatewise.model.model import Model
from slatewise.model.transitions import NONE, Transitions
from slatewise.slates.arrays import top
from slatewise.statistics import MIN_CLUSTER_COUNT, compute_clustered_error


@dataclass(frozen=True)
class ItemEffectsConfig:
    horizons: tuple[int, ...] = (5, 200)
    """Steps of real rewards. The first has less noise; the second sees the end of a visit."""
    state_control_count: int = 32
    """The most state features that are controlled for, beside the latents."""
    min_steps_per_control: int = 3
    rank_tolerance: float = 1e-7
    min_relative_variance: float = 1e-12
    """Of the predicted advantage to the return. Below it, the model predicts no effect."""
    max_reference_steps: int = 3_000
    """Training steps that stand for the logging policy."""
    neighbor_count: int = 6
    pairs_per_chunk: int = 60_000
    """Pairs of a step and a shown item that are scored at a time."""


CONFIG = ItemEffectsConfig()


class Slope(NamedTuple):
    estimate: float
    standard_error: float
    z_score: float
    """Of the effect on real rewards and terminations alone, where V cannot confirm itself."""


NO_SLOPE = Slope(0.0, np.inf, 0.0)


class Effects(NamedTuple):
    """Slopes at each horizon. `shown` is an intention-to-treat estimate; `clicked` is not."""

    shown: list[Slope]
    clicked: list[Slope]
    autocorrelation: float
    """Of the advantage of a visit's consecutive slates, given the state, less two standard errors.

    It is above 0 if the logging policy acted on something persistent that the state lacks.
    """


class _Predictions(NamedTuple):
    shown: Float[np.ndarray, " steps"]
    clicked: Float[np.ndarray, " steps"]
    expected: Float[np.ndarray, " steps"]
    """The mean advantage, for this step's user, of the slates shown in similar states."""
    controls: Float[np.ndarray, "steps controls"]


def measure_effects(
    model: Model,
    dynamics: Dynamics,
    training: Transitions,
    validation: Transitions,
    rng: np.random.Generator,
) -> Effects | None:
    """None if `validation` has too few steps for the regression."""
    steps_per_chunk = max(1, CONFIG.pairs_per_chunk // training.shown.shape[1])
    reference_count = min(CONFIG.max_reference_steps, steps_per_chunk)
    reference = training.take(rng.permutation(training.steps)[:reference_count])
    value_function = _evaluate_logging_policy(model, reference, dynamics)
    chunks = [
        _predict(model, value_function, reference, validation.take(steps))
        for steps in np.array_split(
            np.arange(validation.steps), -(-validation.steps // reference_count)
        )
    ]
    shown, clicked, expected, controls = map(np.concatenate, zip(*chunks, strict=True))
    state_values = compute_state_values(value_function, model, validation)
    # What came earlier in the visit cannot be an effect, and explains much of what is left of it.
    past = [np.ones(validation.steps), validation.clicks.sum(1), clicked]
    controls = np.column_stack(
        [controls, state_values[validation.state], _sum_earlier(past, validation.visit)]
    )
    if validation.steps < CONFIG.min_steps_per_control * controls.shape[1]:
        return None
    returns = [
        compute_future_returns(state_values, validation, dynamics.discount, horizon, from_start)
        for horizon in CONFIG.horizons
        for from_start in (False, True)
    ]

    def residualize(advantage: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Rows: the instrument, the treatment, and both returns at each horizon."""
        columns = np.column_stack([advantage - expected, advantage, *returns])
        return (columns - known @ np.linalg.lstsq(known, columns, CONFIG.rank_tolerance)[0]).T

    # Only differences between items change a slate, so the effect of any click is controlled for.
    by_shown = residualize(shown, controls)
    by_clicked = residualize(clicked, np.column_stack([controls, validation.clicks.sum(1)]))
    shown_slopes, clicked_slopes = (
        [
            _fit_slope(instrument, treatment, bootstrapped, real, validation.person)
            for bootstrapped, real in zip(outcomes[::2], outcomes[1::2], strict=True)
        ]
        for instrument, treatment, *outcomes in (by_shown, by_clicked)
    )
    autocorrelation = _bound_autocorrelation(by_shown[0], by_shown[1], validation.visit)
    return Effects(shown_slopes, clicked_slopes, autocorrelation)


def _evaluate_logging_policy(model: Model, data: Transitions, dynamics: Dynamics) -> Plan:
    """The value function of the logged slates in the learned model."""
    users = model.see_users(data.users.at(data.state))
    items = model.see_items(data.items.at(data.shown))
    states = Anchors(users, model.predict(users, items), model.predict_idle(users), None, items)
    slates = np.where(data.shown == NONE, NONE, np.arange(data.shown.shape[1]))
    initial_values = dynamics.plan(np.zeros(sum(model.mixture.centres.shape)))
    return plan(model, states, dynamics, 0.0, lambda _: (slates, 0.0), initial_values)


def _predict(
    model: Model, value_function: Plan, reference: Transitions, data: Transitions
) -> _Predictions:
    users = model.see_users(data.users.at(data.state))
    no_click_value = value_function.later(users, model.predict_idle(users))

    def score_slates(source: Transitions, slates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        items = model.predict(users, model.see_items(source.items.at(slates)))
        advantage = value_function.after(users, items, no_click_value) - no_click_value
        return model.choice().click_chances(items.attraction * (slates != NONE)), advantage

    probabilities, advantage = score_slates(data, data.shown)
    clicks = np.where(data.hidden[:, None], probabilities, data.clicks)
    reference_states = model.user_scaler(reference.users.values[reference.state])
    neighbor_advantages = [
        np.multiply(*score_slates(reference, reference.shown[steps])).sum(1)
        for steps in _find_neighbors(users.state, reference_states).T
    ]
    controls = [
        np.eye(model.mixture.rank)[users.latent],
        users.state[:, : CONFIG.state_control_count],
        no_click_value,
    ]
    return _Predictions(
        shown=(probabilities * advantage).sum(1),
        clicked=(clicks * advantage).sum(1),
        expected=np.mean(neighbor_advantages, 0),
        controls=np.hstack(controls),
    )


def _find_neighbors(states: np.ndarray, reference_states: np.ndarray) -> np.ndarray:
    closeness = states @ reference_states.T - 0.5 * (reference_states**2).sum(1)
    return top(closeness, CONFIG.neighbor_count)


def _sum_earlier(columns: list[np.ndarray], episode_ids: np.ndarray) -> np.ndarray:
    """For each step and column, the sum over the earlier steps of its episode."""
    order = episode_ids.argsort(kind="stable")
    values, episode_ids = np.column_stack(columns)[order], episode_ids[order]
    sums = values.cumsum(0) - values
    return (sums - sums[episode_ids.searchsorted(episode_ids)])[order.argsort()]


def _fit_slope(
    instrument: np.ndarray,
    treatment: np.ndarray,
    bootstrapped_returns: np.ndarray,
    real_returns: np.ndarray,
    user_keys: np.ndarray,
) -> Slope:
    """The instrumental-variable estimate, with its standard error under a true slope of 0."""
    covariance = float(np.mean(instrument * treatment))
    variance = float(np.mean(real_returns**2))
    if not variance or covariance <= CONFIG.min_relative_variance * variance:
        return NO_SLOPE

    def estimate_moment(returns: np.ndarray) -> tuple[float, float]:
        terms = instrument * returns
        # A few large terms can make the clustered error too small, so the plain one is its floor.
        plain_error = float(instrument.std() * returns.std() / np.sqrt(len(terms)))
        return float(terms.mean()), max(compute_clustered_error(terms, user_keys), plain_error)

    moment, error = estimate_moment(bootstrapped_returns)
    real_moment, real_error = estimate_moment(real_returns)
    degrees_of_freedom = max(len(np.unique(user_keys)), MIN_CLUSTER_COUNT) - 1
    z_score = -ndtri(stdtr(degrees_of_freedom, -real_moment / real_error))
    return Slope(moment / covariance, error / covariance, float(z_score))


def _bound_autocorrelation(
    instrument: np.ndarray, treatment: np.ndarray, episode_ids: np.ndarray
) -> float:
    """Two instruments would share the noise of their neighbors, so one meets the next treatment."""
    order = episode_ids.argsort(kind="stable")
    is_pair = np.diff(episode_ids[order]) == 0
    earlier, later = instrument[order][:-1][is_pair], treatment[order][1:][is_pair]
    scale = np.sqrt((earlier @ earlier) * (later @ later))
    return float(earlier @ later / scale - 2 / np.sqrt(len(earlier))) if scale else 0.0
