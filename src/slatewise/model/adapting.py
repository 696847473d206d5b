"""What changes in a model between runs of gradient descent: its sizes, its units and μ."""

import numpy as np

from slatewise.model import network
from slatewise.model.leaving import network_only
from slatewise.model.mixture import MAX_RANK, MIN_RANK, adapt_rank, maximise, spread_over
from slatewise.model.model import Model
from slatewise.model.transitions import NONE, Transitions
from slatewise.slates.arrays import softmax


def adapt_model(
    model: Model, data: Transitions, sample: Transitions, rng: np.random.Generator
) -> tuple[Model, np.ndarray]:
    """Make room for the data's tokens, rewards and states. Also gives each latent's parent."""
    needed = 1 + max(int(table.tokens.max(initial=0)) for table in (data.users, data.items))
    tokens = np.concatenate([model.tokens, _new_tokens(max(needed - len(model.tokens), 0), rng)])

    reward = sample.impute_rewards()
    mean = float(reward.mean())
    reach = float(np.abs(reward - mean).max())
    spread = max(float(reward.std()), reach / 20) or abs(mean) or 1.0
    net = network.with_reward_units(
        model.net, model.reward_spread / spread, (model.reward_mean - mean) / spread
    )

    visits = np.zeros(len(sample.users.values) + 1, np.int64)
    visits[sample.next_state] = visits[sample.state] = sample.visit
    states = model.user_scaler(sample.users.values)
    limit = min(MAX_RANK, MIN_RANK + sample.steps // 50)
    earlier = np.full(len(visits), NONE)
    earlier[sample.next_state] = sample.state
    mixture, parents = adapt_rank(model.mixture, states, earlier[:-1], visits[:-1], limit, rng)
    adapted = model._replace(
        tokens=tokens,
        net=network.with_latents(net, parents),
        mixture=mixture,
        reward_mean=mean,
        reward_spread=spread,
        leaving=network_only(*mixture.centres.shape),
        wear=np.zeros(0, np.float32),
    )
    return adapted, parents


def refit_mixture(
    model: Model, data: Transitions, latents: np.ndarray, rng: np.random.Generator
) -> Model:
    """One EM step for μ, with each next state shared out in proportion to μ_z(s′) φ_z(s, i)."""
    moved = np.flatnonzero(data.next_state != NONE)
    if len(moved) < 10 * model.mixture.rank:
        return model
    steps = moved[spread_over(latents[moved], max(60, 4000 // model.mixture.rank), rng)]
    batch = model.batch(data, steps)
    shares = softmax(np.log(model.consumed(batch).phi + 1e-9) + batch.log_mu)
    states = model.user_scaler(data.users.values[data.next_state[steps]])
    return model._replace(mixture=maximise(model.mixture, states, shares))


def with_new_weights(model: Model, rng: np.random.Generator) -> Model:
    rank, user_width = model.mixture.centres.shape
    net = network.new_network(user_width, len(model.item_scaler.mean), rng)
    return model._replace(
        net=network.with_latents(net, np.zeros(rank, int)),
        tokens=np.concatenate([model.tokens[:1], _new_tokens(len(model.tokens) - 1, rng)]),
    )


def _new_tokens(count: int, rng: np.random.Generator) -> np.ndarray:
    return 0.02 * rng.standard_normal((count, network.TOKEN_WIDTH), np.float32)
