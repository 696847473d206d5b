"""How far a policy that is learned from a log departs from the myopic one.

A plan can be noise, or can mistake the kind of user who clicks an item for that item's effect.
Future values therefore count only as far as validation users confirm the predicted effects, in a
log whose design can show them.
"""

from dataclasses import dataclass

import numpy as np

from slatewise.learning.critic import IDLE
from slatewise.learning.item_effects import Effects, measure_effects
from slatewise.learning.log_design import PlanningCheck, PlanningReport
from slatewise.learning.planning import Anchors, Dynamics
from slatewise.learning.search import Stance
from slatewise.model import holdout
from slatewise.model.model import Model
from slatewise.model.transitions import NONE, Transitions


@dataclass(frozen=True)
class PlanningWeightConfig:
    min_z_score: float = 2.5
    """The weight is 0 up to here. It is above 2 because the best of several slopes is tested."""
    full_z_score: float = 3.0
    upper_bound_errors: float = 2.5
    """The weight is at most each slope plus this many standard errors."""
    max_autocorrelation: float = 0.05
    min_continued_steps: int = 30
    max_validation_steps: int = 40_000


CONFIG = PlanningWeightConfig()

_ALWAYS_CLICKED = (
    "nearly every slate has a click and none has a probability, so the log cannot show what a "
    "less attractive slate would lose"
)
_UNKNOWN_ALTERNATIVES = (
    "the log has neither probabilities nor candidates, so an item's effect cannot be separated "
    "from the kind of user who was shown it"
)
_CONFOUNDED = (
    "the log has no probabilities, and its slates depend on something about the user that the "
    "model does not see"
)
_TOO_FEW_STEPS = "too few held-out visits have a second slate"


def choose_planning_weight(
    model: Model,
    data: Transitions,
    training: Transitions,
    dynamics: Dynamics,
    check: PlanningCheck,
    rng: np.random.Generator,
) -> PlanningReport:
    """Test a model that was fitted to `training` on the validation users of `data`."""
    if not dynamics.discount:
        return PlanningReport(0.0, "the discount is 0")
    if obstacle := _find_design_obstacle(check):
        return _inherit_weight(check.inherited_weight, obstacle)._replace(is_identified=False)
    validation = _select_validation_steps(data, check.evidence_step_count)
    effects = None
    if (validation.next_state != NONE).sum() >= CONFIG.min_continued_steps:
        effects = measure_effects(model, dynamics, training, validation, rng)
    if effects is None:
        return _inherit_weight(check.inherited_weight, _TOO_FEW_STEPS)
    if not check.design.is_randomized and effects.autocorrelation > CONFIG.max_autocorrelation:
        return _inherit_weight(check.inherited_weight, _CONFOUNDED)._replace(is_identified=False)
    return _weigh_effects(effects, check)


def scale_future_values(q_function: Stance, weight: float) -> Stance:
    """`values` stay as they are: they only start the next round of planning."""
    value_function, alpha, critic = q_function
    scaled = value_function._replace(ahead=np.float32(weight) * value_function.ahead)
    return Stance(scaled, alpha, critic.rescaled(weight) if critic.exists else critic)


def measure_changed_fraction(model: Model, states: Anchors, q_function: Stance, k: int) -> float:
    """The share of `states` whose best slate changes when future values are added."""
    users, items, no_click = states.users, states.items, states.idle
    value_function, _, critic = q_function
    no_click_value = value_function.later(users, no_click)
    future = value_function.after(users, items, no_click_value) - no_click_value
    if critic.exists:
        future += (1 - items.leave) * critic.ahead(users.state, states.inputs)
        future -= (1 - no_click.leave) * critic(users.state)[:, IDLE, None]
    immediate, choice = items.reward - no_click.reward, model.choice()
    myopic, planned = (
        choice.best_slates(items.attraction, advantage, k, states.mask)
        for advantage in (immediate, immediate + future)
    )
    return float((myopic != planned).any(1).mean())


def _find_design_obstacle(check: PlanningCheck) -> str | None:
    design = check.design
    if design.is_randomized:
        return None
    if not design.has_unclicked_slates:
        return _ALWAYS_CLICKED
    if design.has_candidates or (design.has_dense_catalogue and check.is_state_observed):
        return None
    return _UNKNOWN_ALTERNATIVES


def _select_validation_steps(data: Transitions, evidence_step_count: int) -> Transitions:
    steps = holdout.split(data.person)[1]
    steps = steps[steps >= data.steps - evidence_step_count]
    if len(steps) > CONFIG.max_validation_steps:
        fraction = CONFIG.max_validation_steps / len(steps)
        steps = steps[holdout.scrambled(data.visit[steps]) < fraction]
    return data.take(steps)


def _inherit_weight(weight: float, reason: str) -> PlanningReport:
    return PlanningReport(
        weight, f"earlier data supported it, and now {reason}" if weight else reason
    )


def _weigh_effects(effects: Effects, check: PlanningCheck) -> PlanningReport:
    # Which item a hidden user clicks reveals their type, so only the slate shown is evidence then.
    slopes = effects.shown + effects.clicked if check.is_state_observed else effects.shown
    best = max(slopes, key=lambda slope: slope.z_score)
    upper_bound = min(s.estimate + CONFIG.upper_bound_errors * s.standard_error for s in slopes)
    upper_bound = max(upper_bound, 0.0)
    earned = float(np.interp(best.z_score, [CONFIG.min_z_score, CONFIG.full_z_score], [0, 1]))
    if not np.isfinite(best.standard_error):
        return _inherit_weight(check.inherited_weight, "the model predicts no later effects")
    figures = f"(slope {best.estimate:.2f} ± {best.standard_error:.2f})"
    if earned > 0 and upper_bound > 0:
        report = PlanningReport(
            min(max(earned, check.inherited_weight), upper_bound),
            f"held-out visits confirm the predicted effects of items {figures}",
        )
    else:
        report = _inherit_weight(
            min(check.inherited_weight, upper_bound),
            f"held-out visits do not confirm the predicted effects of items {figures}",
        )
    return report._replace(slope=best.estimate, standard_error=best.standard_error)
