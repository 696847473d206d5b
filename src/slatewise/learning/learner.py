"""One round of learning, in the paper's order: fit (μ, φ), build Σ and the bonus, then plan."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from slatewise.learning import covariance, paper
from slatewise.learning.anchors import choose_anchors
from slatewise.learning.critic import NO_CRITIC
from slatewise.learning.critic_fitting import critics_stance
from slatewise.learning.hindsight import needs_critic
from slatewise.learning.log_design import PlanningCheck, PlanningReport
from slatewise.learning.novelty import measure_novelty
from slatewise.learning.planning import Anchors, Dynamics, Plan, plan
from slatewise.learning.planning_weight import (
    choose_planning_weight,
    measure_changed_fraction,
    scale_future_values,
)
from slatewise.learning.policy import Knowledge
from slatewise.learning.search import Stance
from slatewise.learning.settings import Settings
from slatewise.model import holdout
from slatewise.model.adapting import adapt_model, refit_mixture
from slatewise.model.fitting import Effort, fit_model
from slatewise.model.leaving import fit_leaving
from slatewise.model.mixture import MANY_LATENTS, spread_over
from slatewise.model.model import Model, new_model
from slatewise.model.network import HIDDEN
from slatewise.model.position_effects import regularize_position_effects
from slatewise.model.transitions import Transitions
from slatewise.model.wear import fit_wear

SAMPLE = 200_000
"""Everything but the network's gradient steps works on at most about this many steps."""


class Report(NamedTuple):
    choice_model: str
    choice_log_likelihood: dict[str, float]
    """Per held-out slate."""
    rank: int
    weight_decay: float
    updates: int
    held_out_loss: float
    at_frontier: bool
    """Whether some latent is still too new to know what its items do."""
    planning: PlanningReport | None


def learn(
    before: Knowledge | None,
    data: Transitions,
    k: int,
    settings: Settings,
    effort: Effort,
    rng: np.random.Generator,
    progress: Callable[[int], None] | None = None,
    check: PlanningCheck | None = None,
) -> tuple[Knowledge, Report]:
    """With `check`, the steps are logged ones, and validation users must confirm the plan."""
    # Step 2: fit φ and μ by maximum likelihood.
    sample = _whole_visits(data)
    model = new_model(sample, rng) if before is None else before.model
    model, parents = adapt_model(model, data, sample, rng)
    by_state = model.mixture.latent(model.user_scaler(sample.users.values))
    latents = by_state[sample.state]
    replayed = None if effort.thorough or sample is not data else by_state
    stress = None
    if before and replayed is not None and model.mixture.rank > MANY_LATENTS:
        # A few steps are all that shows what a poor item does there, and are soon forgotten.
        stress = before.novelty.of_slates(model, data, parents[latents])
    fit = fit_model(model, data, replayed, effort, rng, progress, stress)
    model = refit_mixture(fit.model, sample, latents, rng)
    if check is not None:
        model = regularize_position_effects(model, data)

    # Steps 3 and 4: Σ and the bonus.
    is_training = np.ones(sample.steps, bool)
    if check is not None and sample.steps > 1:
        is_training[holdout.split(sample.person)[1]] = False
    model, whitening, dynamics = _regress(
        model, data.steps, sample, latents, is_training, settings, effort, rng
    )
    slate_bonus = paper.NO_BONUS
    if settings.explore == "paper":
        slate_bonus = paper.slate_bonus(model, sample, settings.discount)

    # Step 5: plan, once for recommending and once for exploring.
    guess = dynamics.plan(_inherited(before and before.greedy, parents, model))
    anchors = choose_anchors(model, sample, latents, Stance(guess, 0.0), k, rng)
    unsure = covariance.uncertainty(covariance.features(anchors.items), whitening)
    choice = model.choice()

    def exact(gain: np.ndarray) -> tuple[np.ndarray, float]:
        return choice.best_slates(anchors.items.attraction, gain, k, anchors.mask), 0.0

    def stance(alpha: float, start: Plan, choose: Callable = exact) -> Stance:
        return Stance(plan(model, anchors, dynamics, alpha * unsure, choose, start), alpha)

    greedy = hopeful = stance(0.0, guess)
    critic = before.hopeful.critic if before else NO_CRITIC
    # A log's own policy may squander what the plan would keep, so it cannot belie the plan.
    if not effort.thorough and needs_critic(critic, greedy.plan, model, sample, settings, rng):
        greedy = hopeful = critics_stance(
            critic, greedy.plan, model, sample, latents, k, settings.discount, rng
        )
    elif settings.explore == "paper":
        solve = partial(paper.optimistic_slates, choice, slate_bonus, anchors.items, anchors.idle)
        hopeful = stance(0.0, greedy.plan, partial(solve, k=k, mask=anchors.mask))
    elif settings.explore == "ucb":
        start = dynamics.plan(_inherited(before and before.hopeful, parents, model))
        hopeful = stance(settings.optimism * model.reward_spread, start)
    if effort.thorough:
        greedy = stance(-_get_reward_noise(model), greedy.plan)
    planning = None
    if check is not None:
        training = sample.take(np.flatnonzero(is_training))
        planning = choose_planning_weight(model, data, training, dynamics, check, rng)
        greedy = scale_future_values(greedy, planning.weight)
        changed_fraction = measure_changed_fraction(model, anchors, greedy, k)
        planning = planning._replace(changed_fraction=changed_fraction)

    moves = _moves(model, anchors, hopeful.plan, hopeful.alpha * unsure, exact)
    novelty = measure_novelty(
        model, sample, latents, anchors.users.latent, anchors.inputs, moves, rng
    )
    report = Report(
        choice.name,
        fit.choice_log_likelihood,
        model.mixture.rank,
        fit.decay,
        fit.updates,
        fit.held_out_loss,
        bool((novelty.probe_rate[anchors.users.latent] > 0.5).any()),
        planning,
    )
    return Knowledge(model, greedy, hopeful, whitening, slate_bonus, novelty), report


def _whole_visits(data: Transitions) -> Transitions:
    if data.steps <= 1.25 * SAMPLE:
        return data
    kept = holdout.scrambled(~data.visit) < SAMPLE / data.steps
    return data.take(np.flatnonzero(kept)[: 2 * SAMPLE] if kept.any() else np.arange(SAMPLE))


def _regress(
    model: Model,
    all_steps: int,
    sample: Transitions,
    latents: np.ndarray,
    is_training: np.ndarray,
    settings: Settings,
    effort: Effort,
    rng: np.random.Generator,
) -> tuple[Model, np.ndarray, Dynamics]:
    """All that is fitted on top of φ: the model with its leaving, Σ's whitener, and drift."""
    rank = model.mixture.rank
    steps = spread_over(latents, max(150, (40_000 if rank <= 48 else 16_000) // rank), rng)
    batch = model.batch(sample, steps)
    consumed = model.consumed(batch)
    held = np.isin(steps, holdout.split(sample.person)[1])
    inputs = consumed.leave, consumed.clicked, consumed.phi, batch.users, batch.left, held
    model = model._replace(leaving=fit_leaving(*inputs, refit_on_all=bool(is_training.all())))
    if settings.wear:
        model = fit_wear(model, sample, is_training, rng)

    own = latents[steps]
    stands_for = np.bincount(latents)[own] / np.bincount(own)[own] * all_steps / sample.steps
    reached = model.user_scaler(sample.users.values[sample.next_state[steps]])
    rows = covariance.Rows(
        np.hstack([consumed.phi, consumed.hidden, batch.users]),
        reached - consumed.phi @ model.mixture.centres,
        batch.moved,
        stands_for * is_training[steps],
    )
    sums = covariance.summed_moments(rows, effort.workers)
    share = float(np.clip(consumed.share, 0.05, 1))
    # Drift is linear in the clicks. Where they interfere, what it finds is mostly error.
    drift = covariance.drift(sums) * (settings.drift and share > 0.85)
    whitening = covariance.whitener(sums.squares[: rank + HIDDEN, : rank + HIDDEN])
    return model, whitening, Dynamics.of(drift, rank, settings.discount, share)


def _inherited(stance: Stance | None, parents: np.ndarray, model: Model) -> np.ndarray:
    """The last round's values, for this round's latents."""
    rank, width = model.mixture.centres.shape
    if stance is None:
        return np.zeros(rank + width)
    values = stance.plan.values
    return np.concatenate([values[parents], values[len(values) - width :]])


def _moves(
    model: Model, anchors: Anchors, made: Plan, bonus: np.ndarray, choose: Callable
) -> np.ndarray:
    """The chance of each next latent from each latent, under a plan."""
    users, items, idle = anchors[:3]
    no_click = made.later(users, idle)
    gain = items.reward + bonus + made.after(users, items, no_click) - idle.reward - no_click
    reached = paper.mean_phi(model.choice(), items, idle, choose(gain)[0])[0].clip(0)
    members = np.eye(model.mixture.rank)[users.latent].T
    return members @ reached / members.sum(1, keepdims=True).clip(1)


def _get_reward_noise(model: Model) -> float:
    """The standard deviation of one reward, which turns √(φᵀΣ⁻¹φ) into a standard error."""
    return float(model.reward_spread * np.exp(4 * model.net.reward_noise[0]))
