"""SlateQ (Ie et al., 2019): Q-learning on the consumed item, with a learned choice model.

It gets what slatewise gets where the two overlap: standardised features, a value for no click,
position effects, a model for several clicks, averaged weights and the exact slate solver.
"""

from collections import deque
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from msgspec import Meta

from slatewise.bench.learner import Experience, Learner, Sizes, match
from slatewise.envs.options import Options
from slatewise.slates.choice import ChoiceModel, Independent, Logit

HIDDEN, EMBEDDING = 64, 32
WARM_UP, REFIT_EVERY, MEMORY = 32, 8, 4096
"""In steps of all lanes."""
REPLAYED, BATCH = 512, 64
"""Each refit sets targets for this many stored steps, and then holds them fixed."""


class SlateQOptions(Options, frozen=True, kw_only=True):
    explore: Literal["epsilon", "boltzmann"] = "epsilon"
    epsilon: Annotated[float, Meta(ge=0, le=1)] = 0.1
    temperature: Annotated[float, Meta(gt=0)] = 0.1
    """In standard deviations of the candidates' scores."""
    discount: Annotated[float, Meta(ge=0, le=1)] = 0.99
    lookahead: Annotated[int, Meta(ge=1, lt=WARM_UP)] = 1
    """The number of real rewards in a target."""
    rate: Annotated[float, Meta(gt=0)] = 1e-3
    decay: Annotated[float, Meta(ge=0)] = 0.5
    passes: Annotated[int, Meta(ge=1, le=64)] = 2


class Replayed(NamedTuple):
    states: Any
    shown: Any
    filled: Any
    clicks: Any
    target: Any
    weight: Any


def _tower(layer: Any, features: Any) -> Any:
    hidden = (features @ layer["in"] + layer["bias"]).clip(min=0)
    return hidden @ layer["out"] + features @ layer["skip"] + layer["shift"]


def _embedded(network: Any, items: Any) -> tuple[Any, Any]:
    return _tower(network["chosen"], items), _tower(network["valued"], items)


def outputs(network: Any, states: Any, embedded: tuple[Any, Any]) -> tuple[Any, Any, Any]:
    """Choice logits, Q(s,i) − Q(s, no click), and Q(s, no click), in NumPy or JAX."""
    chooser, valuer = _tower(network["chooser"], states), _tower(network["valuer"], states)
    return match(chooser, embedded[0]), match(valuer[:, 1:], embedded[1]), valuer[:, 0]


def _loss(network: Any, batch: Replayed, model: type[ChoiceModel]) -> Any:
    logits, gain, idle = outputs(network, batch.states, _embedded(network, batch.shown))
    if batch.clicks is None:  # all that can be fitted is the slate's value
        consumed = jnp.exp(
            Logit.from_parameters(network["positions"]).log_chances(logits, batch.filled)
        )
        return jnp.mean(batch.weight * (idle + (consumed[:, 1:] * gain).sum(1) - batch.target) ** 2)
    choice = model.from_parameters(network["positions"])
    error = idle + (batch.clicks * gain).sum(1) - batch.target
    fit = choice.log_likelihood(logits, batch.clicks, batch.filled)
    return jnp.mean(batch.weight * (error**2 - fit))


def _optimiser(rate: Any, decay: Any) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(5), optax.adamw(rate, weight_decay=decay))


@partial(jax.jit, static_argnames="model")
def _descend(learned: Any, batches: Replayed, rate: float, decay: float, model: type) -> Any:
    def update(carry: Any, batch: Replayed) -> Any:
        network, moments = carry
        gradient = jax.grad(_loss)(network, batch, model)
        change, moments = _optimiser(rate, decay).update(gradient, moments, network)
        return (optax.apply_updates(network, change), moments), None

    return jax.lax.scan(update, learned, batches)[0]


class SlateQ(Learner):
    def __init__(self, sizes: Sizes, seed: int, options: SlateQOptions) -> None:
        super().__init__(sizes, seed)
        self.options = options
        self.network: Any = {
            "chooser": self._new_tower(self.state_width, EMBEDDING),
            "chosen": self._new_tower(sizes.item_width, EMBEDDING),
            "valuer": self._new_tower(self.state_width, EMBEDDING + 1),
            "valued": self._new_tower(sizes.item_width, EMBEDDING),
            "positions": np.zeros(sizes.k, np.float32),
        }
        self.average = self.network
        self.learned = self.network, _optimiser(0, 0).init(self.network)
        self.model: type[ChoiceModel] = Logit
        self.choice = Logit.from_parameters(self.network["positions"])
        self.recent: deque[Experience] = deque(maxlen=options.lookahead)
        self.memory: deque[dict[str, np.ndarray]] = deque(maxlen=MEMORY)
        self.turns = 0
        self.units: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.value_unit, self.value_level = 1.0, 0.0
        self._last: tuple[Any, Any, Any] = None, None, None

    def _new_tower(self, width: int, out: int) -> dict[str, np.ndarray]:
        def drawn(size: float, rows: int, columns: int) -> np.ndarray:
            return self.rng.normal(0, size / rows**0.5, (rows, columns)).astype(np.float32)

        return {
            "in": drawn(1, width, HIDDEN),
            "bias": drawn(0, 1, HIDDEN)[0],
            "out": drawn(0.1, HIDDEN, out),
            "skip": drawn(0.1, width, out),
            "shift": drawn(0, 1, out)[0],
        }

    def _standard(self, name: str, features: np.ndarray) -> np.ndarray:
        centre, spread = self.units[name]
        return (features - centre) / spread

    def _scores(
        self, network: Any, states: np.ndarray, items: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        # A fixed catalogue is embedded once for each network.
        if network is not self._last[0] or not np.array_equal(items, self._last[1]):
            self._last = network, items, _embedded(network, self._standard("shown", items))
        logits, gain, idle = outputs(network, self._standard("states", states), self._last[2])
        return self.model.attraction(logits), gain, idle

    def choose(
        self, states: np.ndarray, items: np.ndarray, mask: np.ndarray | None, explore: bool
    ) -> np.ndarray:
        shape = len(states), items.shape[-2]
        if not self.units:
            return self.best(self.rng.random(shape), mask)
        attraction, gain, _ = self._scores(self.network if explore else self.average, states, items)
        if explore and self.options.explore == "boltzmann":
            worth = gain * (attraction / (1 + attraction) if self.model is Logit else attraction)
            heat = self.options.temperature * worth.std(1, keepdims=True) + 1e-12
            gumbel = -np.log(self.rng.standard_exponential(shape, np.float32) + 1e-30)
            return self.best(worth + heat * gumbel, mask)
        slates = self.choice.best_slates(attraction, gain, self.sizes.k, mask)
        if not explore:
            return slates
        chance = max(self.options.epsilon, 1 - self.turns / (4 * WARM_UP))
        return self.sometimes_uniform(slates, chance, shape[1], mask)

    def observe(self, experience: Experience) -> None:
        clicks = experience.step.clicks
        if clicks is not None and clicks.sum(1).max() > 1:
            self.model = Independent
        self.recent.append(experience)
        if len(self.recent) == self.options.lookahead:
            self.memory.append(self._several_steps())
        self.turns += 1
        if self.turns == WARM_UP:
            self._fix_units()
        if self.turns >= WARM_UP and self.turns % REFIT_EVERY == 0:
            self._refit()

    def _several_steps(self) -> dict[str, Any]:
        """The oldest recent step, its discounted rewards since, and the state they led to."""
        first, last = self.recent[0], self.recent[-1]
        onward, reward, weight = np.ones(len(first.states)), 0, first.step.live
        for later in self.recent:
            reward = reward + onward * later.step.reward
            # A time limit hides what came next, so a target that crosses one is left out.
            weight = weight & ~(later.step.cut & (onward > 0))
            onward = onward * self.options.discount * ~later.step.left
        return {
            "states": first.states,
            "shown": first.shown,
            "filled": first.slates >= 0,
            "clicks": first.step.clicks,
            "reward": reward,
            "onward": onward,
            "weight": weight,
            "next_states": last.next_states,
            "next_items": last.step.observation.distinct_items,
            "next_mask": last.step.observation.mask,
        }

    def _fix_units(self) -> None:
        for name in ("states", "shown"):
            rows = np.concatenate(
                [turn[name].reshape(-1, turn[name].shape[-1]) for turn in self.memory]
            )
            # One spread for all columns: a column that is still constant may not stay so.
            self.units[name] = rows.mean(0), np.sqrt(rows.var(0).mean()) + np.float32(1e-12)
        rewards = np.concatenate([turn["reward"] for turn in self.memory])
        self.value_unit = 3 * float(np.sqrt(np.mean(rewards**2))) or 1.0

    def _value(self, turn: dict[str, Any]) -> np.ndarray | float:
        if not self.options.discount:
            return 0.0
        attraction, gain, idle = self._scores(self.network, turn["next_states"], turn["next_items"])
        slates = self.choice.best_slates(attraction, gain, self.sizes.k, turn["next_mask"])
        return self.value_level + idle + self.choice.slate_gains(attraction, gain, slates)

    def _refit(self) -> None:
        count = -(-REPLAYED // len(self.memory[0]["states"]))
        turns = [self.memory[at] for at in self.rng.integers(len(self.memory), size=count)]
        order = np.concatenate([self.rng.permutation(REPLAYED) for _ in range(self.options.passes)])

        def batched(parts: list[Any]) -> Any:
            return None if parts[0] is None else np.concatenate(parts)[order.reshape(-1, BATCH)]

        targets = [t["reward"] / self.value_unit + t["onward"] * self._value(t) for t in turns]
        # The network fits only the differences, which weight decay would swamp in a large value.
        self.value_level = float(np.mean(targets))
        batches = Replayed(
            batched([self._standard("states", turn["states"]) for turn in turns]),
            batched([self._standard("shown", turn["shown"]) for turn in turns]),
            batched([turn["filled"] for turn in turns]),
            batched([turn["clicks"] for turn in turns]),
            batched(targets) - self.value_level,
            batched([turn["weight"] for turn in turns]),
        )
        options = self.options
        self.learned = _descend(self.learned, batches, options.rate, options.decay, self.model)
        self.network = jax.device_get(self.learned[0])
        # Greedy slates come from an average of about the latest tenth of the networks.
        share = min(1, 10 * REFIT_EVERY / self.turns)
        self.average = jax.tree.map(lambda a, b: a + share * (b - a), self.average, self.network)
        self.choice = self.model.from_parameters(self.network["positions"])
