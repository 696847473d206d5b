"""Reference policies that read a simulator's hidden state. They mark the scale; none learns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from slatewise.bench.learner import Choice
from slatewise.envs.interest import POOR_ITEM_PREMIUM
from slatewise.envs.options import split_name
from slatewise.evaluation.rollouts import Memoryless
from slatewise.slates.arrays import top
from slatewise.slates.choice import Logit

Rule = Callable[[Any, int], np.ndarray]
"""From a vector environment and k to every lane's slate."""


def _right_topic(lock: Any, k: int) -> np.ndarray:
    return top((lock.menu == lock.right_topic[lock.stage, lock.mood][:, None]) * 1.0, k)


def _interest(worth_of_quality: float) -> Rule:
    def rule(env: Any, k: int) -> np.ndarray:
        everything = np.broadcast_to(np.arange(env.menu.shape[1]), env.menu.shape)
        gain = 1 + (worth_of_quality - POOR_ITEM_PREMIUM) * env.quality[env.menu]
        return Logit(env.position_weights).best_slates(env.attraction(everything), gain, k)

    return rule


def _recsim(score: Callable[[Any, Any], float]) -> Rule:
    def scores(world: Any) -> list[float]:
        user = world.user_model._user_state
        return [score(user, document) for document in world.candidate_set.get_all_documents()]

    return lambda stack, k: top(np.array([scores(env.world) for env in stack.envs]), k)


def _sardine(stack: Any, k: int) -> np.ndarray:
    users = np.array([env.world.cur_user_embedd for env in stack.envs])
    return top(users @ stack.envs[0].world.item_embedd.T, k)


RULES: dict[tuple[str, str], Rule] = {
    ("oracle", "lock"): _right_topic,
    ("oracle", "interest"): _interest(worth_of_quality=0.6),
    ("myopic-oracle", "interest"): _interest(worth_of_quality=0),
    ("oracle", "recsim:interest_evolution"): _recsim(lambda _, video: video.quality),
    ("myopic-oracle", "recsim:interest_evolution"): _recsim(
        lambda user, video: user.score_document(video.features)
    ),
    ("myopic-oracle", "recsim:interest_exploration"): _recsim(
        lambda user, document: user.score_document(document.create_observation())
    ),
    ("myopic-oracle", "recsim:long_term_satisfaction"): _recsim(
        lambda _, document: document.clickbait_score
    ),
    ("myopic-oracle", "sardine"): _sardine,
}
ORACLES = ("oracle", "myopic-oracle")


def rule_for(method: str, task: str) -> Rule | None:
    bare, _ = split_name(task)
    return RULES.get((method, bare)) or RULES.get((method, bare.partition(":")[0]))


def exists(method: str, task: str) -> bool:
    """`lowrank` needs no rule: both of its oracles come from dynamic programming."""
    return split_name(task)[0] == "lowrank" or rule_for(method, task) is not None


class Peeking(Memoryless):
    def __init__(self, env: Any, rule: Rule) -> None:
        self.env, self.rule = env, rule

    def recommend_batch(self, *_: Any, k: int, **__: Any) -> Choice:
        return Choice(self.rule(self.env, k))
