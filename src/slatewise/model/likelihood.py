"""The likelihood of a step: the click, the reward, leaving, and P(s′|s,i) = μ(s′)ᵀφ(s,i)."""

from typing import NamedTuple

from jaxtyping import Bool, Float, Int

from slatewise.model import network
from slatewise.model.network import CHOICE, LEAVE, PHI, REWARD, Network
from slatewise.slates.arrays import Array, log_sigmoid, log_softmax, log_sum_exp
from slatewise.slates.choice import CHOICE_MODELS, Logit

MIN_REWARD_NOISE = 0.2
"""In units of the rewards' spread. Without it an exact reward would drown out every other term."""


class Batch(NamedTuple):
    """Steps as the network reads them: scaled, and with their table rows filled in."""

    users: Float[Array, "steps user_width"]
    user_tokens: Int[Array, "steps user_bag"]
    latent: Int[Array, " steps"]
    items: Float[Array, "steps k item_width"]
    item_tokens: Int[Array, "steps k item_bag"]
    filled: Bool[Array, "steps k"]
    clicks: Bool[Array, "steps k"]
    hidden: Bool[Array, " steps"]
    reward: Float[Array, " steps"]
    has_reward: Bool[Array, " steps"]
    left: Bool[Array, " steps"]
    moved: Bool[Array, " steps"]
    """Whether the next state is known."""
    log_mu: Float[Array, "steps rank"]
    """ln μ_z(s′), up to a term that is the same for all latents."""


class Losses(NamedTuple):
    """Negative log-likelihoods. A step with hidden clicks has all of its loss in `outcome`."""

    choice: Float[Array, "steps choice_models"]
    outcome: Float[Array, " steps"]
    """Reward and leaving."""
    transition: Float[Array, " steps"]


def outcome_log_likelihoods(net: Network, out: Array, batch: Batch) -> tuple[Array, Array]:
    """ln P(r, leaving | s, i) and ln μ(s′)ᵀφ(s, i), for the outputs of each possible i."""
    xp = out.__array_namespace__()
    noise = MIN_REWARD_NOISE + xp.exp(4 * net.reward_noise)
    reward = -0.5 * ((batch.reward[:, None] - out[..., REWARD]) / noise) ** 2 - xp.log(noise)
    leaving = log_sigmoid(xp.where(batch.left[:, None], out[..., LEAVE], -out[..., LEAVE]))
    transition = log_sum_exp(log_softmax(out[..., PHI:]) + batch.log_mu[:, None])
    reward = xp.where(batch.has_reward[:, None], reward, 0)
    return reward + leaving, xp.where(batch.moved[:, None], transition, 0)


def losses(net: Network, users: Array, items: Array, batch: Batch, any_hidden: bool) -> Losses:
    """`users` and `items` are the batch's, with their tokens' vectors."""
    xp = users.__array_namespace__()
    user = network.user_context(net, users, batch.latent)
    shown, idle = network.item_hidden(net, user, items), network.idle_hidden(net, user)
    logits = shown @ net.out[:, CHOICE:PHI] + user.offset[..., CHOICE:PHI]
    positions = net.positions[:, : max(items.shape[1], 2)]
    choice = xp.stack(
        [
            model.from_parameters(positions[at]).log_likelihood(
                logits[..., at], batch.clicks, batch.filled
            )
            for at, model in enumerate(CHOICE_MODELS)
        ],
        -1,
    )
    consumed = network.outputs(net, user, network.added_up(shown, idle, batch.clicks))
    outcome, transition = (part[:, 0] for part in outcome_log_likelihoods(net, consumed, batch))
    if not any_hidden:
        return Losses(-choice, -outcome, -transition)

    # The paper's likelihood: ln Σᵢ P(i|s,a) P(outcome|s,i).
    at = CHOICE_MODELS.index(Logit)
    chances = Logit.from_parameters(positions[at]).log_chances(logits[..., at], batch.filled)
    every = network.outputs(net, user, xp.concatenate([idle, shown], 1))
    summed = log_sum_exp(chances + sum(outcome_log_likelihoods(net, every, batch)))
    return Losses(
        xp.where(batch.hidden[:, None], 0, -choice),
        -xp.where(batch.hidden, summed, outcome),
        xp.where(batch.hidden, 0, -transition),
    )
