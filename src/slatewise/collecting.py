"""Playing an agent on an environment's lanes, in a way that a checkpoint can resume."""

import zlib
from dataclasses import replace

import numpy as np

from slatewise.agent import Agent
from slatewise.devices import one_blas_thread
from slatewise.envs.lanes import Lanes, Step
from slatewise.learning import paper
from slatewise.learning.policy import Policy
from slatewise.learning.recording import CollectorState, Recorder
from slatewise.model.holdout import scrambled
from slatewise.model.transitions import Features, Transitions

RESEED_EVERY = 5000
"""Calls between seeded resets. An environment cannot be saved, so resuming replays its slates
since the last one."""
SURVEYED, SURVEYED_UNTIL = 0.4, 30_000
"""The share of visits that follow the greedy plan with frequent probes, not the hopeful plan.
After this many steps it falls, and leaves more visits to reach states that lie deep."""
SURVEY_RATE = 0.4
RECENT_VISITS = 100


class Collector:
    def __init__(self, lanes: Lanes, agent: Agent, seed: int) -> None:
        self.lanes, self.agent, self.seed = lanes, agent, seed
        self.steps = self._resets = 0
        self._returns: list[float] = []
        self._visit = np.arange(lanes.count)
        self._reset()
        if agent.settings.history is not False:
            agent.item_centre = self._seen.items.mean((0, 1), dtype=float).astype(np.float32)
        self._histories = agent.start_histories(lanes.count)

    @property
    def recent_return(self) -> float:
        return float(np.mean(self._returns[-RECENT_VISITS:])) if self._returns else np.nan

    def collect(self, steps: int) -> Transitions | None:
        """About `steps` more interactions, or None if they gave nothing to learn from."""
        recorder, goal = Recorder(), self.steps + steps
        is_paper = self.agent.settings.explore == "paper"
        # No caller sees these slates, so their order among identical items is not worth its cost.
        policy = replace(self.agent.policy, orders_duplicates=False)
        with one_blas_thread():
            while self.steps < goal:
                if len(self._played) == RESEED_EVERY:
                    self._resets += 1
                    self._reset()
                    self._begin_visits(np.ones(self.lanes.count, bool))
                self._play(policy, recorder, is_paper)
        del self._returns[:-RECENT_VISITS]
        if not recorder.count:
            return None
        data = recorder.transitions()
        if self.agent.settings.history is None and not self.agent.policy.fitted:
            data = self._without_needless_history(data)
        return paper.as_published(data) if is_paper else data

    def _without_needless_history(self, data: Transitions) -> Transitions:
        """The first round records a history, which stays only if all its users looked alike."""
        shown = data.users.values[:, : self.agent.user_width]
        if (shown == shown[0]).all():
            return data
        self.agent.item_centre = None
        self._histories = self.agent.start_histories(self.lanes.count)
        return data._replace(users=Features.dense(shown))

    def _play(self, policy: Policy, recorder: Recorder, is_paper: bool) -> None:
        agent, seen, lanes = self.agent, self._seen, self.lanes
        if is_paper:
            # Step 1: the roll-in stops with probability 1 − γ at each step, and two probes follow.
            stops = agent.rng.random(lanes.count) >= agent.settings.discount
            self._probes += (self._probes > 0) | stops
            survey = (self._probes > 0).astype(float)
        else:
            surveyed = SURVEYED * SURVEYED_UNTIL / max(self.steps, SURVEYED_UNTIL)
            survey = SURVEY_RATE * (scrambled(~self._visit) < surveyed)
        users, items = np.hstack([seen.users, self._histories]), seen.distinct_items
        slates = policy.decide(
            Features.dense(users), Features.dense(items), lanes.k, seen.mask, agent.rng, 1, survey
        ).slates
        step = lanes.step(slates)
        if agent.history_width:
            shown = seen.items[np.arange(lanes.count)[:, None], slates]
            self._histories = agent.advance_histories(self._histories, shown, step.consumed)

        kept = step.live & (self._probes > 0) if is_paper else step.live
        if kept.any():
            at = slice(None) if kept.all() else kept
            recorder.add(
                Features.dense(users[at]),
                Features.dense(items if items.ndim == 2 else items[at]),
                None if seen.mask is None else seen.mask[at],
                slates[at],
                None if step.clicks is None else step.clicks[at],
                step.reward[at],
                Features.dense(np.hstack([step.reached_users, self._histories])[at]),
                step.left[at],
                self._visit[at],
                step.clicks_unobserved[at],
            )
        self.steps += int(step.live.sum())
        self._earned += step.reward * step.live
        ended = step.left | step.cut
        stopped = (self._probes == 2) & ~ended
        self._finish_step(slates, step, stopped)
        over = ended | stopped | ~step.live
        if over.any():
            self._returns += self._earned[ended].tolist()
            self._begin_visits(over)

    def _finish_step(self, slates: np.ndarray, step: Step, stopped: np.ndarray) -> None:
        self._played.append(np.column_stack([slates, stopped]))
        self._seen = self.lanes.restart(stopped) if stopped.any() else step.observation
        self._checksums.append(_compute_checksum(self._seen.users, step.reward, step.clicks))

    def _reset(self) -> None:
        self._seen = self.lanes.reset(self.seed + (self._resets << 32))
        self._played: list[np.ndarray] = []
        seen = self._seen
        self._checksums = [_compute_checksum(seen.users, seen.distinct_items, seen.mask)]
        self._earned, self._probes = np.zeros(self.lanes.count), np.zeros(self.lanes.count, int)

    def _begin_visits(self, lanes: np.ndarray) -> None:
        self._visit = self._visit + self.lanes.count * lanes
        self._earned[lanes] = self._probes[lanes] = self._histories[lanes] = 0

    def get_state(self) -> CollectorState:
        return CollectorState(
            step_count=self.steps,
            reset_count=self._resets,
            actions=np.array(self._played),
            checksums=np.array(self._checksums, np.uint32),
            recent_returns=np.array(self._returns),
            episode_ids=self._visit,
            episode_returns=self._earned,
            probe_counts=self._probes,
            histories=self._histories,
        )

    def resume(self, agent: Agent, state: CollectorState, verify: bool) -> bool:
        """Continue from `state`, bringing the environment there by replaying its actions.

        With `verify`, returns False if the environment is not the one that gave `state`.
        """
        self._resets = state.reset_count
        if verify and not self._replay(state.actions, state.checksums.tolist()):
            # An environment that ignores its seed matches no record, not even its own.
            checksums = self._checksums
            if self._replay(state.actions[: len(checksums) - 1], checksums):
                return False
            verify = False
        if not verify:
            self._replay(state.actions, [])
        self.agent, self.steps = agent, state.step_count
        self._returns = state.recent_returns.tolist()
        self._visit, self._earned = state.episode_ids.copy(), state.episode_returns.copy()
        self._probes, self._histories = state.probe_counts.copy(), state.histories.copy()
        return True

    def _replay(self, actions: np.ndarray, expected_checksums: list[int]) -> bool:
        """Reset and repeat `actions`. Stops, and returns False, at the first wrong checksum."""
        self._reset()
        for index in range(len(actions) + 1):
            if index:
                slates, stopped = actions[index - 1, :, :-1], actions[index - 1, :, -1] > 0
                self._finish_step(slates, self.lanes.step(slates), stopped)
            if expected_checksums and self._checksums[index] != expected_checksums[index]:
                return False
        return True


def _compute_checksum(*arrays: np.ndarray | None) -> int:
    checksum = 0
    for array in arrays:
        if array is not None:
            checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum
