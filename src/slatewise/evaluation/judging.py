"""Judge a model by a log."""

from typing import TYPE_CHECKING, Any

import numpy as np

from slatewise.evaluation.diagnostics import diagnose
from slatewise.evaluation.evidence import gather
from slatewise.evaluation.offpolicy import Estimator
from slatewise.evaluation.replay import replay
from slatewise.evaluation.verdict import verdict
from slatewise.logs.encoder import encoder_of
from slatewise.logs.reading import Log
from slatewise.model.holdout import split

if TYPE_CHECKING:
    from slatewise.agent import Agent

WORK = 40_000_000
"""The most pairs of a user and an item that are scored; a larger log is sampled by visit."""
_WORK_WITHOUT_ESTIMATES = 2_000_000
MAX_CONTINUED_FRACTION = 0.01
"""If more slates than this are not the last of their visit, only whole visits give a verdict."""
MAX_UNKNOWN_REWARD_FRACTION = 0.2
"""Of the clicked slates. Fewer unknown rewards than this are replaced by the mean."""
FITTED = "the model was fitted on it"
_ALL_FITTED = "the model was fitted on every row of it; evaluate on a later log"


def judge(
    agent: "Agent", log: Log, unseen: np.ndarray, seed: int = 0, work: int = WORK
) -> dict[str, Any]:
    """All that `evaluate --log --json` prints. Only the `unseen` slates are evidence."""
    encoder, policy = encoder_of(agent), agent.policy
    weighted = log.frame["probability"].count() > 0
    if not (weighted and unseen.any()):
        work = min(work, _WORK_WITHOUT_ESTIMATES)
    if unseen.any():
        evidence = gather(encoder, log, unseen, work)
        answers = replay(policy, evidence.steps, evidence.probability)
        estimator = Estimator(evidence.steps, evidence.visits, seed)
        if (fraction := _get_unknown_reward_fraction(log)) > MAX_UNKNOWN_REWARD_FRACTION:
            reason = f"the reward of {fraction:.0%} of the clicked slates is unknown"
            result = estimator.without_estimates(reason + "; write 0 where a click earned nothing")
        else:
            result = estimator.estimates(answers, policy.choice, evidence.probability)
        used, left_out = evidence.steps.steps, evidence.left_out
    else:
        whole = gather(encoder, log, ~unseen, work)
        reason = _ALL_FITTED + ("" if weighted else " that records the probability of each slate")
        result = Estimator(whole.steps, whole.visits, seed).without_estimates(reason)
        # The users who only told the fit when to stop can still show how well it predicts.
        held = np.zeros(log.slates, bool)
        held[split(log.frame["person"].to_numpy())[1]] = True
        evidence = gather(encoder, log, held, work)
        answers, used, left_out = replay(policy, evidence.steps, None), 0, {}
    if fitted := int((~unseen).sum()):
        left_out = {FITTED: fitted} | left_out
    continued_fraction = 1 - log.frame["left"].to_numpy().mean()
    outcome, sentence = verdict(result, continued_fraction > MAX_CONTINUED_FRACTION)
    return (
        log.summary()
        | result
        | {
            "evidence": {"slates": used, "left_out": left_out, "candidates": evidence.candidates},
            "outcome": outcome,
            "verdict": sentence,
            "notes": log.notes,
            "diagnostics": diagnose(answers, policy.choice, evidence),
        }
    )


def _get_unknown_reward_fraction(log: Log) -> float:
    return log.frame["reward"].null_count() / max(int(log.may_have_click.sum()), 1)
