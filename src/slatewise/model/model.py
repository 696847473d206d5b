"""Everything learned about users, and its predictions for raw features."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from slatewise.model import network
from slatewise.model.leaving import Leaving, network_only
from slatewise.model.likelihood import Batch, Losses, losses
from slatewise.model.mixture import Mixture, single_latent
from slatewise.model.network import CHOICE, LEAVE, PHI, REWARD, Context, Network
from slatewise.model.scaling import Scaler, fit_scaler
from slatewise.model.transitions import NONE, Features, Transitions
from slatewise.slates.arrays import Array, pick, sigmoid, softmax
from slatewise.slates.choice import CHOICE_MODELS, ChoiceModel, Logit


class Users(NamedTuple):
    """Users as the model sees them."""

    state: Float[Array, "users width"]
    latent: Array
    context: Context


class Prediction(NamedTuple):
    """What follows if each user consumes each item."""

    attraction: Float[Array, "users n"]
    reward: Float[Array, "users n"]
    leave: Float[Array, "users n"]
    phi: Float[Array, "users n rank"]
    hidden: Float[Array, "users n hidden"]


class Consumed(NamedTuple):
    """What follows from all that was consumed in each step."""

    leave: Float[np.ndarray, " steps"]
    clicked: Float[np.ndarray, " steps"]
    """Whether anything was, or with hidden clicks the chance of it."""
    phi: Float[np.ndarray, "steps rank"]
    hidden: Float[np.ndarray, "steps hidden"]
    share: float
    """How much of its lone effect on φ a click keeps among others; 1 if clicks come alone."""


class Model(NamedTuple):
    user_scaler: Scaler
    item_scaler: Scaler
    tokens: Float[Array, "vocabulary token_width"]
    net: Network
    mixture: Mixture
    reward_mean: float
    reward_spread: float
    choice_index: int
    leaving: Leaving
    wear: Float[Array, " terms"]
    """Replaces `leaving`, unless empty: see `slatewise.model.wear`."""

    def choice(self) -> ChoiceModel:
        at = self.choice_index
        return CHOICE_MODELS[at].from_parameters(self.net.positions[at])

    def known(self, tokens: Array) -> Array:
        return tokens * (tokens < len(self.tokens))

    def _embedded(self, scaled: Array, tokens: Array) -> Array:
        if tokens.shape[-1] == 0:
            return scaled
        return network.with_tokens(scaled, self.tokens[self.known(tokens)])

    def see_users(self, users: Features) -> Users:
        state = self.user_scaler(users.values)
        latent = self.mixture.latent(state)
        inputs = self._embedded(state, users.tokens)
        return Users(state, latent, network.user_context(self.net, inputs, latent))

    def see_items(self, items: Features) -> Float[Array, "*rows inputs"]:
        """The part of scoring that depends on the items alone."""
        return self._embedded(self.item_scaler(items.values), items.tokens)

    def item_inputs(self, tokens: Array) -> int:
        """The width of what `see_items` gives for items with these tokens."""
        return len(self.item_scaler.mean) + network.TOKEN_WIDTH * (tokens.shape[-1] > 0)

    def predict(self, users: Users, items: Float[Array, "*users n inputs"]) -> Prediction:
        hidden = network.item_hidden(self.net, users.context, items)
        return self._predicted(users, hidden, 1.0, items)

    def predict_idle(self, users: Users) -> Prediction:
        return self._predicted(users, network.idle_hidden(self.net, users.context), 0.0)

    def _predicted(
        self, users: Users, hidden: Array, clicked: Array, items: Array | None = None
    ) -> Prediction:
        out = network.outputs(self.net, users.context, hidden)
        phi = softmax(out[..., PHI:])
        if len(self.wear):
            wear = self.wear[0] + self.wear[1] * clicked
            if items is not None:
                wear = wear + items @ self.wear[2 : 2 + items.shape[-1]]
            leave = (0 * out[..., LEAVE] + wear).clip(0, 1)
        else:
            trust, by_click, by_latent, by_state = self.leaving
            known = by_click * clicked + phi @ by_latent + (users.state @ by_state)[:, None]
            leave = sigmoid(trust * out[..., LEAVE] + known)
        return Prediction(
            CHOICE_MODELS[self.choice_index].attraction(out[..., CHOICE + self.choice_index]),
            self.reward_mean + self.reward_spread * out[..., REWARD],
            leave,
            phi,
            hidden,
        )

    def consumed(self, batch: Batch) -> Consumed:
        """The prediction for what each step's user consumed, or is expected to have."""
        inputs = self._embedded(batch.users, batch.user_tokens)
        context = network.user_context(self.net, inputs, batch.latent)
        users = Users(batch.users, batch.latent, context)
        items, clicks = self._embedded(batch.items, batch.item_tokens), batch.clicks
        idle = network.idle_hidden(self.net, context)
        if batch.hidden.any():
            chances = self.choice().click_chances(
                self.predict(users, items).attraction * batch.filled
            )
            clicks = np.where(batch.hidden[:, None], chances, clicks)
        # Only positions that count are scored, so a long slate costs no more than a short one.
        counted = (-clicks.astype(np.float32)).argsort(1)[:, : max(1, (clicks > 0).sum(1).max())]
        shown = network.item_hidden(self.net, context, pick(items, counted))
        clicks = pick(clicks, counted).astype(np.float32)
        clicked = clicks.sum(1).clip(0, 1)
        whole = self._predicted(users, network.added_up(shown, idle, clicks), clicked[:, None])
        share = 1.0
        if clicks.sum(1).max() > 1.001:
            each, none = self._predicted(users, shown, 1.0), self._predicted(users, idle, 0.0)
            summed = network.added_up(each.phi, none.phi, clicks) - none.phi
            share = float((summed * (whole.phi - none.phi)).sum() / (1e-9 + (summed**2).sum()))
        return Consumed(whole.leave[:, 0], clicked, whole.phi[:, 0], whole.hidden[:, 0], share)

    def batch(self, data: Transitions, steps: np.ndarray) -> Batch:
        users, shown = data.users.at(data.state[steps]), data.shown[steps]
        items, following = data.items.at(shown), data.next_state[steps]
        state, reward = self.user_scaler(users.values), data.reward[steps]
        log_mu = self.mixture.log_density(self.user_scaler(data.users.values[following]))
        return Batch(
            users=state,
            user_tokens=self.known(users.tokens).astype(np.int32),
            latent=self.mixture.latent(state).astype(np.int32),
            items=self.item_scaler(items.values),
            item_tokens=(self.known(items.tokens) * (shown != NONE)[..., None]).astype(np.int32),
            filled=shown != NONE,
            clicks=data.clicks[steps],
            hidden=data.hidden[steps],
            reward=np.nan_to_num((reward - self.reward_mean) / self.reward_spread).astype("f"),
            has_reward=~np.isnan(reward),
            left=data.left[steps],
            moved=following != NONE,
            log_mu=log_mu - log_mu.max(-1, keepdims=True),
        )

    def losses(self, batch: Batch) -> Losses:
        users = self._embedded(batch.users, batch.user_tokens)
        items = self._embedded(batch.items, batch.item_tokens)
        return losses(self.net, users, items, batch, bool(batch.hidden.any()))


def new_model(data: Transitions, rng: np.random.Generator) -> Model:
    """A model that has learned only the scale of the features."""
    user_width, item_width = data.users.values.shape[1], data.items.values.shape[1]
    return Model(
        user_scaler=fit_scaler(data.users.values),
        item_scaler=fit_scaler(data.items.values),
        tokens=np.zeros((1, network.TOKEN_WIDTH), np.float32),
        net=network.new_network(user_width, item_width, rng),
        mixture=single_latent(user_width),
        reward_mean=float(data.impute_rewards().mean()),
        reward_spread=1.0,
        choice_index=CHOICE_MODELS.index(Logit),
        leaving=network_only(1, user_width),
        wear=np.zeros(0, np.float32),
    )
