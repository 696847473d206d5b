"""The parts of `--explore paper` that the default replaces: Σ over slates, and their bonus."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from slatewise.learning.covariance import uncertainty, whitener
from slatewise.model.model import Model, Prediction
from slatewise.model.transitions import NONE, Transitions, concatenate
from slatewise.slates.arrays import pick
from slatewise.slates.choice import ChoiceModel, Mask, Slates

BONUS_CAP = 2.0
STARTS = 8


class SlateBonus(NamedTuple):
    """Step 4: b(s,a) = min(α √(φ̄ᵀΣ⁻¹φ̄), 2), for rewards whose range is `unit`."""

    whitening: Float[np.ndarray, "rank rank"]
    alpha: float
    unit: float

    def __call__(self, mean_phi: np.ndarray) -> np.ndarray:
        return self.unit * np.minimum(self.alpha * uncertainty(mean_phi, self.whitening), BONUS_CAP)


NO_BONUS = SlateBonus(np.zeros((0, 0), np.float32), 0.0, 0.0)


def as_published(data: Transitions) -> Transitions:
    """Step 2's data: each transition sums over its slate, and its click teaches only the choice."""
    summed = data._replace(hidden=np.ones(data.steps, bool), clicks=np.zeros_like(data.clicks))
    choices = data._replace(next_state=np.full_like(data.next_state, NONE))
    return concatenate([summed, choices.take(np.flatnonzero(~data.hidden))])


def slate_bonus(model: Model, data: Transitions, discount: float) -> SlateBonus:
    """Step 3: Σ = Σ_D φ̄φ̄ᵀ + λI. D holds the first probe of each episode."""
    first = np.unique(data.visit, return_index=True)[1]
    users, shown = model.see_users(data.users.at(data.state[first])), data.shown[first]
    items = model.predict(users, model.see_items(data.items.at(shown)))
    slates = np.where(shown == NONE, NONE, np.arange(shown.shape[1]))
    mean = mean_phi(model.choice(), items, model.predict_idle(users), slates)[0].astype(float)
    actions = shown.shape[1] * data.menus.shape[1]
    alpha = np.sqrt((actions + model.mixture.rank**2) * discount * np.log(len(first) + 1))
    return SlateBonus(
        whitener(mean.T @ mean), float(alpha), float(np.ptp(data.impute_rewards())) or 1.0
    )


def mean_phi(
    choice: ChoiceModel, items: Prediction, idle: Prediction, slates: Slates
) -> tuple[np.ndarray, np.ndarray]:
    """φ̄(s,a) = Σᵢ P(i|s,a) φ(s,i), and the chances P(i|s,a)."""
    chances = choice.slate_chances(items.attraction, slates)
    change = items.phi[np.arange(len(slates))[:, None], slates] - idle.phi
    return idle.phi[:, 0] + (chances[:, None] @ change)[:, 0], chances


def optimistic_slates(
    choice: ChoiceModel,
    bonus: SlateBonus,
    items: Prediction,
    idle: Prediction,
    gain: np.ndarray,
    k: int,
    mask: Mask,
) -> tuple[Slates, np.ndarray]:
    """Step 5's choice, and its bonus.

    The bonus does not split by item, so its square root is linearised, starting from the φ of
    several items in turn, and each linear problem is solved exactly.
    """

    def judged(slates: Slates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean, chances = mean_phi(choice, items, idle, slates)
        return (chances * pick(gain, slates)).sum(1) + bonus(mean), bonus(mean), mean

    best = choice.best_slates(items.attraction, gain, k, mask)
    best_value, best_bonus, _ = judged(best)
    if (best_bonus >= BONUS_CAP * bonus.unit * (1 - 1e-6)).all():
        return best, best_bonus
    starts = (-uncertainty(items.phi, bonus.whitening)).argsort(1)[:, :STARTS]
    for start in starts.T:
        mean = items.phi[np.arange(len(start)), start]
        for _ in range(2):
            slope = mean @ bonus.whitening @ bonus.whitening.T
            slope *= bonus.unit * bonus.alpha / uncertainty(mean, bonus.whitening)[:, None]
            linear = ((items.phi - idle.phi) @ slope[..., None])[..., 0]
            slates = choice.best_slates(items.attraction, gain + linear, k, mask)
            value, earned, mean = judged(slates)
            better = value > best_value
            best[better], best_value[better] = slates[better], value[better]
            best_bonus[better] = earned[better]
    return best, best_bonus
