"""Choosing the stored states that planning works on."""

import numpy as np

from slatewise.learning.planning import Anchors
from slatewise.learning.search import Search, Stance
from slatewise.model.mixture import spread_over
from slatewise.model.model import Model
from slatewise.model.transitions import NONE, Features, Transitions
from slatewise.slates.arrays import pick, top
from slatewise.slates.choice import allowed_only

PAIRS = 32_000
"""Roughly how many pairs of a state and a candidate the planner holds."""
SHORTLIST = 48
MOST_CANDIDATES = 2000


def choose_anchors(
    model: Model,
    data: Transitions,
    latents: np.ndarray,
    guess: Stance,
    k: int,
    rng: np.random.Generator,
    count: int | None = None,
) -> Anchors:
    """States from every latent with their own candidates.

    A long list of candidates is cut to those that matter under `guess`, the last plan.
    """
    menus = data.menus if len(data.menus) else data.shown
    menu = data.menu if len(data.menus) else np.arange(data.steps)
    width = min(menus.shape[1], MOST_CANDIDATES)
    short = max(SHORTLIST, 4 * k)
    count = count or int(np.clip(PAIRS // min(width, short), 256, 1500))
    has_menu = menu != NONE
    # A latent none of whose steps kept its candidates borrows those of another step.
    lacking = np.bincount(latents, has_menu)[latents] == 0
    usable = np.flatnonzero(has_menu | lacking)
    steps = usable[spread_over(latents[usable], max(6, count // model.mixture.rank), rng)]
    borrowed = rng.choice(menu[has_menu], len(steps))
    rows = menus[np.where(has_menu[steps], menu[steps], borrowed), :width]
    rows = rows[:, : max(1, (rows != NONE).sum(1).max())]
    states = data.users.at(data.state[steps])
    if rows.shape[1] > short:
        search = Search(model, guess, np.zeros(0))
        parts = np.array_split(np.arange(len(rows)), 1 + rows.size // 50_000)
        rows = np.vstack(
            [_shortlist(search, states.at(at), data, rows[at], short, rng) for at in parts]
        )
    users, items = model.see_users(states), model.see_items(data.items.at(rows))
    mask = None if (rows != NONE).all() else rows != NONE
    return Anchors(users, model.predict(users, items), model.predict_idle(users), mask, items)


def _shortlist(
    search: Search,
    states: Features,
    data: Transitions,
    rows: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Half by expected gain, an eighth each by gain if clicked and as fillers, the rest by lot."""
    shared = (rows == rows[0]).all()
    items = data.items.at(rows[0] if shared else rows)
    attraction, gain = search.gains(search.model.see_users(states), items)
    priority, each = rng.random(rows.shape), np.arange(len(rows))[:, None]
    for score, share in ((attraction * gain, 2), (gain, 8), (-attraction, 8)):
        priority[each, top(allowed_only(score, rows != NONE), size // share)] = 2
    return pick(rows, top(allowed_only(priority, rows != NONE), size))
