"""The agent: what users hold. It checks their input, remembers, learns and recommends."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from slatewise import inputs
from slatewise.decision import Decision
from slatewise.devices import one_blas_thread
from slatewise.errors import InputError
from slatewise.learning.catalogue import Catalogue, Items
from slatewise.learning.exploration import Decisions
from slatewise.learning.log_design import LogDesign, PlanningCheck, PlanningState
from slatewise.learning.memory import MEMORY, remembered
from slatewise.learning.pending import Outcome, PendingOutcomes
from slatewise.learning.policy import Policy
from slatewise.learning.schedule import Schedule
from slatewise.learning.settings import Settings
from slatewise.model.transitions import Features, Transitions, concatenate
from slatewise.model.workers import Workers
from slatewise.observations import ArrayEncoder, PlainObservations
from slatewise.progress import progress_bar

if TYPE_CHECKING:
    from slatewise.learning.learner import Report
    from slatewise.logs.encoder import Encoder
    from slatewise.logs.observations import Observations


class Agent:
    """Recommends slates. A new agent knows nothing and shows uniform slates."""

    def __init__(
        self,
        user_width: int,
        item_width: int,
        k: int,
        settings: Settings | None = None,
        seed: int = 0,
    ) -> None:
        self.user_width = inputs.whole("user_width", user_width, 0)
        self.item_width = inputs.whole("item_width", item_width, 0)
        self.k = inputs.slate_size(k)
        if not isinstance(settings, Settings | None):
            raise InputError(f"settings must be a slatewise.Settings, not {settings!r}")
        self.policy = Policy(settings or Settings())
        self.rng = np.random.default_rng(inputs.whole("seed", seed, 0))
        self.schedule = Schedule()
        self.memory: Transitions | None = None
        self.pending = PendingOutcomes()
        self.item_centre: np.ndarray | None = None
        """The average item, if the state includes a history."""
        self.encoder: Encoder | None = None
        self.planning: PlanningState | None = None
        self.served_time_span: tuple[float, float] | None = None
        """The times of the first and the last event that a server's refits learned from."""
        self.notes: dict[str, Any] = {}
        self._encoding: Observations | None = None
        if self.settings.history:
            self.item_centre = np.zeros(item_width, np.float32)

    def __copy__(self) -> "Agent":
        """A shallow copy with its own pending outcomes, so that its refit takes none from this."""
        return self._copy_with(copy.copy(self.pending))

    def _copy_with(self, pending: PendingOutcomes) -> "Agent":
        agent = object.__new__(type(self))
        vars(agent).update(vars(self), pending=pending)
        return agent

    @property
    def settings(self) -> Settings:
        return self.policy.settings

    @property
    def history_width(self) -> int:
        return self._observations.history_width

    @property
    def _observations(self) -> ArrayEncoder:
        if self.encoder is None:
            return PlainObservations(self.user_width, self.item_width, self.item_centre)
        if self._encoding is None or self._encoding.encoder is not self.encoder:
            from slatewise.logs.observations import Observations

            self._encoding = Observations(self.encoder)
        return self._encoding

    def recommend(
        self,
        user: Any,
        items: Any,
        k: int | None = None,
        mask: Any = None,
        explore: bool = False,
        history: Any = None,
    ) -> Decision:
        """The slate for one user: `user` has shape (u,) and `items` has shape (n, f).

        For a model fitted to a log, a category's cell holds its value, and `items` may be ids.
        With fewer allowed items than k the slate is shorter, but a k given here must not exceed n.
        """
        user, items = self._observations.encode_user("user", user, history), self._items(items, 2)
        n = len(items.values)
        if mask is not None:
            mask = inputs.flags("mask", mask, (n,))[None]
        decisions = self._decide(user, items, k, mask, explore)
        slates = decisions.slates
        slate = slates[0] if slates[0, -1] >= 0 else slates[slates >= 0]
        return Decision(
            slate,
            decisions.probability.item(),
            decisions.log_probability.item(),
            decisions.explored.item(),
            self.policy,
            user,
            items.at(slate),
            explore,
            decisions.probed.item(),
        )

    def recommend_batch(
        self,
        users: Any,
        items: Any,
        k: int | None = None,
        mask: Any = None,
        explore: bool = False,
        histories: Any = None,
        progress: bool = False,
    ) -> Decisions:
        """Slates for many users, from one list of items (n, f) or one each (users, n, f).

        `progress` shows a bar on standard error.
        """
        users = self._observations.users(users, histories)
        items = self._items(items, 2, 3)
        count, shape = len(users.values), items.values.shape
        if len(shape) == 3 and shape[0] != count:
            raise InputError(f"there are {count} users but {shape[0]} lists of items")
        if mask is not None:
            mask = inputs.flags("mask", mask, (count, shape[-2]))
        if not progress:
            return self._decide(users, items, k, mask, explore)
        with progress_bar("Recommending", count) as show:
            return self._decide(users, items, k, mask, explore, lambda done: show(done, ""))

    def catalogue(self, items: Any, index: bool = False) -> Catalogue:
        """A copy of fixed items (n, f) to pass as `items`. They are prepared once per model.

        With `index`, greedy slates from a large catalogue are approximate, and far quicker.
        """
        values, tokens = self._observations.items(items, 2)
        return Catalogue(
            Features(values.copy(), tokens.copy()), inputs.validate_boolean("index", index)
        )

    def _items(self, items: Any, *axes: int) -> Items:
        if not isinstance(items, Catalogue):
            return self._observations.items(items, *axes)
        if items.values.shape[1] != self.item_width:
            raise InputError("the catalogue was made for a model with other item features")
        return items

    def _decide(
        self,
        users: Features,
        items: Items,
        k: int | None,
        mask: Any,
        explore: bool,
        progress: Callable[[int], None] | None = None,
    ) -> Decisions:
        n = items.values.shape[-2]
        if k is None:
            k = self.k
        elif (k := inputs.slate_size(k)) > n > 0:
            raise InputError(f"k is {k}, but there are only {n} items")
        explore = explore is not None and inputs.validate_boolean("explore", explore)
        rng = self.rng if explore or not self.policy.fitted else None
        return self.policy.decide(users, items, k, mask, rng, progress=progress)

    def rank(self, request: Any) -> dict[str, Any]:
        """The reply to a rank request, which names users and items by id."""
        from slatewise.logs.ranking import rank

        return rank(self, request)

    def myopic(self) -> "Agent":
        """The same model, ranking by the immediate reward alone."""
        agent = self._copy_with(self.pending.create_successor())
        agent.policy, agent.rng = self.policy.myopic(), copy.deepcopy(self.rng)
        return agent

    def start_histories(self, users: int) -> np.ndarray:
        """The histories of new users. They are empty unless the state includes a history."""
        return np.zeros((inputs.whole("users", users, 0), self.history_width), np.float32)

    def advance_histories(self, histories: Any, shown: Any, clicks: Any) -> np.ndarray:
        """The histories after a slate, given its items' features. Hidden clicks are None."""
        return self._observations.advance(histories, shown, clicks)

    def observe(
        self,
        user: Any,
        items: Any,
        slate: Any,
        clicks: Any,
        reward: float,
        next_user: Any = None,
        left: bool = False,
        mask: Any = None,
        history: Any = None,
        visit: int | None = None,
    ) -> None:
        """Take in one outcome, and refit when enough have gathered.

        `clicks` has a flag per position, or is None if hidden. `next_user` is what the user
        became. Give `visit`, any number of your own, when several visits are interleaved.
        """
        encoder = self._observations
        state, offered = encoder.encode_user("user", user, history), self._items(items, 2).at(...)
        slate = inputs.slate(slate, len(offered.values))
        if clicks is not None:
            clicks = inputs.flags("clicks", clicks, slate.shape)[None].copy()
        if mask is not None:
            mask = inputs.flags("mask", mask, (len(offered.values),))[None].copy()
        reward_array = inputs.numbers("reward", reward)
        if reward_array.size != 1:
            raise InputError(f"reward must be one number, not of shape {reward_array.shape}")
        reached = None
        if next_user is not None:
            past = self.start_histories(1) if history is None else np.asarray(history)[None]
            past = encoder.advance_encoded(past, offered.at(slate[None]), clicks)
            reached = encoder.encode_user("next_user", next_user, past[0]).copied()
        episode_id = None if visit is None else inputs.whole("visit", visit, 0)
        outcome = Outcome(
            user=state.copied(),
            items=offered.copied(),
            mask=mask,
            slate=slate[None],
            clicks=clicks,
            reward=reward_array.reshape(1).copy(),
            next_user=reached,
            terminated=np.array([left is not None and inputs.validate_boolean("left", left)]),
        )
        self.pending.add(outcome, episode_id)
        self._refit_if_due()

    def _refit_if_due(self) -> None:
        """If another thread is refitting, the outcomes wait for the refit after that one."""
        refit_lock = self.pending.refit_lock
        if self.pending.count >= self.schedule.due and refit_lock.acquire(blocking=False):
            try:
                if self.pending.count >= self.schedule.due:
                    self.refit()
            finally:
                refit_lock.release()

    def refit(self) -> "Report":
        """Learn now from the outcomes observed since the last refit."""
        with self.pending.refit_lock:
            if not self.pending.count:
                raise InputError("no outcome has been observed since the last refit")
            with self.pending.consume() as data:
                return self.learn(data)

    def learn(
        self,
        data: Transitions,
        offline: bool = False,
        progress: Callable[[int], None] | None = None,
        last: bool = False,
        workers: int = 1,
        design: LogDesign | None = None,
    ) -> "Report":
        """Refit on these steps and the remembered ones. `progress` gets the updates made so far.

        `offline` fits to convergence and keeps the policy where the data has evidence.
        `last` spends more time, on a refit that no other will follow.
        `design` says how the slates were chosen, which matters if `planning` is set.
        """
        from slatewise.learning.learner import learn
        from slatewise.model.fitting import Effort

        self._check(data)
        fresh, rng = data.steps, copy.deepcopy(self.rng)
        if self.memory is not None:
            data = concatenate([self.memory, data])
        tunes = offline or self.schedule.tunes_after(fresh)
        restarts = self.schedule.restarts_after(fresh) or (last and self.policy.fitted)
        # New weights know only the memory, and the old ones may know a log far larger than that.
        restarts &= not offline and self.schedule.learned + fresh <= 3 * data.steps
        frozen = not self.settings.learn_features
        effort = Effort(self.schedule.decay, tunes, offline, restarts, frozen, _workers(workers))
        check = self._create_planning_check(design or LogDesign(), fresh)
        with one_blas_thread():
            knowledge, report = learn(
                self.policy.knowledge, data, self.k, self.settings, effort, rng, progress, check
            )
        if check is not None and report.planning is not None:
            step_count = check.evidence_step_count * report.planning.is_identified
            self.planning = PlanningState(report.planning.weight, step_count)
        visit_length = data.steps / len(np.unique(data.visit)) if data.steps < 2 * MEMORY else 1
        self.schedule = self.schedule.after(fresh, report, tunes, visit_length)
        self.policy, self.rng = Policy(self.settings, knowledge), rng
        self.memory = remembered(data, knowledge.model)
        return report

    def _create_planning_check(self, design: LogDesign, step_count: int) -> PlanningCheck | None:
        if self.planning is None:
            return None
        learned_count = min(self.schedule.learned, MEMORY)
        return PlanningCheck(
            design=design,
            is_state_observed=self.encoder is not None and not self.encoder.schema.averages,
            evidence_step_count=self.planning.evidence_step_count + step_count,
            inherited_weight=self.planning.weight * learned_count / (learned_count + step_count),
        )

    def _check(self, data: Transitions) -> None:
        if not data.steps:
            raise InputError("there are no steps to learn from")
        inputs.numbers("reward", data.impute_rewards())
        added = self.history_width if self.encoder is None else 0
        widths = {"users": self.user_width + added, "items": self.item_width}
        for name, width in widths.items():
            values = getattr(data, name).values
            for at in range(0, len(values), 100_000):
                inputs.features(name, values[at : at + 100_000], width, 2)

    def save(self, path: str | Path, memory: bool = True) -> None:
        """Write to a directory. Without `memory` the file holds nothing of any one user."""
        from slatewise.saving import save

        save(self, path, inputs.validate_boolean("memory", memory))


def _workers(count: int) -> Workers:
    if inputs.whole("workers", count, 1) == 1:
        return Workers()
    from slatewise import cluster

    return Workers(count, partial(cluster.map, workers=count))
