"""Our estimators beside Open Bandit Pipeline's, on ZOZO's Open Bandit Dataset (Saito et al., 2020).

    python benchmarks/open_bandit.py FOLDER [--obp-python PYTHON]

FOLDER holds men_bts.csv.gz and men_random.csv.gz: the files obd/bts/men/men.csv and
obd/random/men/men.csv of github.com/st-tech/zr-obp, gzipped. PYTHON is an interpreter that has
the package `obp`, whose pins call for an environment of its own.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from slatewise.evaluation.estimators import Outcome, Slates, SlateWeights
from slatewise.evaluation.resampling import Measured, Resampler
from slatewise.evaluation.support import Support

PEER = """
import json, sys
import numpy as np
from obp import ope

given = dict(np.load(sys.argv[1]))
kinds = [ope.DirectMethod, ope.SelfNormalizedInverseProbabilityWeighting]
kinds += [ope.SelfNormalizedDoublyRobust]
print(json.dumps([float(kind().estimate_policy_value(**given)) for kind in kinds]))
"""


def ours(given: dict[str, np.ndarray]) -> list[tuple[float, ...]]:
    """Direct, importance-weighted and doubly robust, for rows that each show one item."""
    action, position, reward = given["action"], given["position"], given["reward"]
    rows = np.arange(len(action))
    policy = given["action_dist"][rows, :, position]
    rates = given["estimated_rewards_by_reg_model"][rows, :, position]
    # Only click chances matter here. A random policy's slate is every item, each with its share.
    blank = Slates(*[np.zeros(0)] * 4)
    logged = blank._replace(click=rates[rows, action, None])
    target = blank._replace(click=policy * rates)
    resampler = Resampler(rows)
    support = Support(
        SlateWeights(logged, target, policy[rows, action] / given["pscore"]), resampler
    )
    clicks = Outcome(reward, 0.0 * rows, np.ones((1, 1)), np.ones((1, 1)))
    direct = Measured(resampler.mean(support.weighting.terms(clicks).predicted))
    measures = direct, support.measure(clicks.unmodelled()), support.measure(clicks)
    print(f"  effective sample size {support.effective_size:,.0f}")
    return [resampler.interval(measure)[:3] for measure in measures]


def theirs(given: dict[str, np.ndarray], python: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "input.npz", **given)
        return json.loads(subprocess.check_output([python, "-c", PEER, path]))


def click_rates(log: pl.DataFrame, items: int) -> np.ndarray:
    """Each item's smoothed click rate in the other half of the rows."""
    action, reward = log["item_id"].to_numpy(), log["click"].to_numpy()
    rates = np.empty((log.height, items, 3))
    for half in (0, 1):
        shown, clicked = action[1 - half :: 2], reward[1 - half :: 2]
        clicks = np.bincount(shown, clicked, items) + 200 * clicked.mean()
        rates[half::2] = (clicks / (np.bincount(shown, minlength=items) + 200))[:, None]
    return rates


def main(folder: Path, python: str | None) -> None:
    log, uniform = (pl.read_csv(folder / f"men_{name}.csv.gz") for name in ("bts", "random"))
    items = uniform["item_id"].n_unique()
    rates = click_rates(log, items)
    given = {
        "reward": log["click"].to_numpy().astype(float),
        "action": log["item_id"].to_numpy(),
        "position": log["position"].to_numpy() - 1,
        "pscore": log["propensity_score"].to_numpy(),
        "estimated_rewards_by_reg_model": rates,
    }
    policies = {
        "uniform": np.full(rates.shape, 1 / items),
        "always the best item": (rates.argmax(1)[:, None] == np.arange(items)[:, None]) * 1.0,
    }
    for name, policy in policies.items():
        print(f"The click rate of the policy '{name}', from the Thompson-sampling log:")
        given["action_dist"] = policy
        found, peer = ours(given), theirs(given, python) if python else [np.nan] * 3
        estimators = "direct", "importance-weighted", "doubly robust"
        for estimator, (value, low, high), other in zip(estimators, found, peer, strict=True):
            check = f"; obp differs by {abs(value - other):.0e}" if python else ""
            print(f"  {estimator}: {value:.3%} ({low:.3%} to {high:.3%}){check}")
    for name, own in (("uniform", uniform), ("Thompson-sampling", log)):
        resampler = Resampler(np.arange(own.height))
        rate = resampler.average(own["click"].to_numpy())
        print("The {} log's own: {:.3%} ({:.3%} to {:.3%})".format(name, *resampler.interval(rate)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--obp-python")
    arguments = parser.parse_args()
    main(arguments.folder, arguments.obp_python)
