"""The outcomes that `Agent.observe` has received and no refit has learned from yet."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from slatewise.learning.recording import Recorder, RecorderState
from slatewise.model.transitions import Features, Transitions


class Outcome(NamedTuple):
    """One step, with a leading axis of length 1 except in `items`. No caller shares its arrays."""

    user: Features
    items: Features
    mask: np.ndarray | None
    slate: np.ndarray
    clicks: np.ndarray | None
    reward: np.ndarray
    next_user: Features | None
    terminated: np.ndarray


class OpenEpisode(NamedTuple):
    """An outcome that starts in `state` and names no episode continues this one."""

    episode_id: int
    state: np.ndarray


class PendingState(NamedTuple):
    observed_step_count: int = 0
    """Of all outcomes ever added. New episode ids come from it, so none is used twice."""
    recorder: RecorderState | None = None
    open_episode: OpenEpisode | None = None


class PendingOutcomes:
    """Thread-safe. Adding an outcome never waits for a refit."""

    def __init__(self, state: PendingState | None = None) -> None:
        self._observed_step_count, recorder, self._open_episode = state or PendingState()
        self._recorder = Recorder() if recorder is None else Recorder.from_state(recorder)
        self._deferred: list[tuple[Outcome, int]] | None = None
        """During a refit, the outcomes that arrived since it began, with their episode ids."""
        self._lock = threading.Lock()
        self.refit_lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Locks can be neither pickled nor copied."""
        return PendingOutcomes, (self.get_state(),)

    @property
    def count(self) -> int:
        return self._recorder.count

    def add(self, outcome: Outcome, episode_id: int | None) -> None:
        with self._lock:
            if episode_id is None:
                episode_id = self._infer_episode_id(outcome.user)
            self._observed_step_count += 1
            self._open_episode = None
            if outcome.next_user is not None and not outcome.terminated[0]:
                self._open_episode = OpenEpisode(episode_id, outcome.next_user.values)
            if self._deferred is None:
                self._record(outcome, episode_id)
            else:
                self._deferred.append((outcome, episode_id))

    def _record(self, outcome: Outcome, episode_id: int) -> None:
        self._recorder.add(*outcome, visit=np.array([episode_id]))

    def _infer_episode_id(self, user: Features) -> int:
        if self._open_episode and np.array_equal(user.values, self._open_episode.state):
            return self._open_episode.episode_id
        # Negative, because a caller's own ids are not.
        return -1 - self._observed_step_count

    @contextmanager
    def consume(self) -> Iterator[Transitions]:
        """Yield the outcomes so far, and remove them unless the block raises.

        The caller holds `refit_lock`.
        """
        with self._lock:
            self._deferred = deferred = []
        recorder = self._recorder
        try:
            yield recorder.transitions()
            recorder = Recorder()
        finally:
            with self._lock:
                self._recorder, self._deferred = recorder, None
                for outcome, episode_id in deferred:
                    self._record(outcome, episode_id)

    def create_successor(self) -> "PendingOutcomes":
        """An empty buffer that reuses none of this one's episode ids."""
        return PendingOutcomes(PendingState(self._observed_step_count))

    def get_state(self) -> PendingState:
        with self.refit_lock, self._lock:
            recorder = self._recorder.get_state() if self.count else None
            return PendingState(self._observed_step_count, recorder, self._open_episode)
