"""From a log to a learned agent. `fit` and the server's refits both take these steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from slatewise.agent import Agent
from slatewise.learning.log_design import LogDesign, PlanningState
from slatewise.learning.settings import Settings
from slatewise.logs.encoder import Encoder
from slatewise.logs.labels import mix
from slatewise.logs.reading import Log
from slatewise.logs.reward_outliers import mask_reward_outliers
from slatewise.logs.user_limits import compute_reward_factors, select_within_limits
from slatewise.model.transitions import NONE, Transitions, concatenate

if TYPE_CHECKING:
    from slatewise.learning.learner import Report

MAX_CLICKED_FRACTION = 0.99
"""With clicks on more of its slates or shown items, a log is taken to have dropped the others."""
MAX_IDENTIFIED_CLICKED_FRACTION = 0.95
"""With clicks on more of its slates, a log says too little about slates that get none."""
UNCLICKED_INTERVAL = 7
"""One step in this many gets an unclicked copy, in a log that has no unclicked slates."""
MIN_RANDOMIZED_FRACTION = 0.5
MIN_DENSE_IMPRESSIONS = 300
"""The mean impressions of an item from which a catalogue is dense."""


class ScreenedLog(NamedTuple):
    log: Log
    is_kept: np.ndarray
    """For each slate of the original log."""
    design: LogDesign
    k: int
    outlier_count: int
    scaled_count: int

    @property
    def surplus_count(self) -> int:
        return len(self.is_kept) - self.log.slates


def screen_log(log: Log) -> ScreenedLog:
    """Mask outlying rewards and bound each user's weight. The log's notes give the counts."""
    log, outlier_count = mask_reward_outliers(log)
    is_clicked = log.frame["clicks"].list.any().to_numpy()
    is_kept = select_within_limits(log.frame["person"].to_numpy(), is_clicked)
    if surplus_count := int((~is_kept).sum()):
        note = f"earlier slates left out to bound the weight of one user: {surplus_count:,}"
        log = replace(log.take(is_kept), notes=[*log.notes, note])
    factors = compute_reward_factors(log.frame)
    if scaled_count := int((factors < 1).sum()):
        note = f"slates whose reward is scaled down to bound one user's weight: {scaled_count:,}"
        frame = log.frame.with_columns(reward=log.frame["reward"] * factors)
        log = replace(log, frame=frame, notes=[*log.notes, note])
    k = int(log.frame["shown"].list.len().quantile(0.5, "higher") or 1)
    return ScreenedLog(log, is_kept, describe_design(log), k, outlier_count, scaled_count)


def describe_design(log: Log) -> LogDesign:
    frame, lengths = log.frame, log.frame["shown"].list.len()
    return LogDesign(
        is_randomized=(frame["probability"] < 1).sum() >= MIN_RANDOMIZED_FRACTION * log.slates,
        has_candidates=bool((frame["candidates"].list.len() > lengths).any()),
        has_unclicked_slates=(
            frame["clicks"].list.any().sum() <= MAX_IDENTIFIED_CLICKED_FRACTION * log.slates
        ),
        has_dense_catalogue=lengths.sum() >= MIN_DENSE_IMPRESSIONS * log.items["id"].n_unique(),
    )


def create_agent(encoder: Encoder, k: int, settings: Settings | None, seed: int = 0) -> Agent:
    agent = Agent(encoder.user_width, encoder.item_width, k, settings, seed)
    agent.encoder, agent.planning = encoder, PlanningState()
    return agent


def create_unclicked_steps(data: Transitions) -> list[Transitions]:
    """Copies of some steps in which nothing is earned or changes, if every step has a click.

    If a click were certain, every slate would be worth the same, and noise would order the items.
    """
    if data.hidden.any() or data.clicks.any(1).mean() <= MAX_CLICKED_FRACTION:
        return []
    copies = data.take(np.arange(0, data.steps, UNCLICKED_INTERVAL))
    unclicked = copies._replace(
        clicks=np.zeros_like(copies.clicks),
        reward=np.zeros_like(copies.reward),
        next_state=np.where(copies.left, NONE, copies.state),
        visit=mix(copies.visit),
    )
    return [unclicked]


def learn_from_log(
    agent: Agent,
    data: Transitions,
    design: LogDesign,
    *,
    replay: Transitions | None = None,
    background: Sequence[Transitions] = (),
    offline: bool = False,
    progress: Callable[[int], None] | None = None,
    workers: int = 1,
) -> "Report":
    """Learn from the new steps `data`, and from `replay`, the earlier steps of the same log.

    `background` steps come from elsewhere. They are learned from, but cannot confirm a plan.
    """
    earlier = [*background, *([replay] if replay else [])]
    agent.memory = concatenate(earlier) if earlier else None
    weight = 1.0 if agent.planning is None else agent.planning.weight
    agent.planning = PlanningState(weight, replay.steps if replay else 0)
    return agent.learn(data, offline, progress, workers=workers, design=design)
