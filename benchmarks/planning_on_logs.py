"""Next-click accuracy of the default policy on real logs, over that of `--discount 0`.

    python benchmarks/planning_on_logs.py DATA [NAME ...]

DATA holds one directory for each log of `real_logs.py`.
"""

import argparse
from pathlib import Path

import numpy as np
from real_logs import LOADERS, Dataset

import slatewise

K = 10
MAX_TEST_SLATES = 1_500
DISCOUNTS = 1 / np.log2(np.arange(K) + 2)


def compute_ndcg(slate: list[str], clicked: set[str]) -> float:
    hits = np.array([item in clicked for item in slate])
    return float(hits @ DISCOUNTS[: len(hits)] / DISCOUNTS[: len(clicked)].sum())


def measure_ndcg(agent: slatewise.Agent, dataset: Dataset) -> np.ndarray:
    """Mean nDCG@10 among the shuffled shown items, and over the catalogue."""
    rng, scores = np.random.default_rng(0), []
    test = dataset.test.filter(dataset.test["clicked"].list.len() > 0)
    for row in test.sample(min(test.height, MAX_TEST_SLATES), seed=0).iter_rows(named=True):
        features = {name: row[name] for name in dataset.user_features}
        user = {"id": row.get("user"), "session": row.get("session"), "features": features}
        items = [{"id": item} for item in rng.permutation(np.unique(row["shown"])).tolist()]
        requests = {"user": user, "k": K, "items": items}, {"user": user, "k": K}
        clicked = set(map(str, row["clicked"]))
        scores.append([compute_ndcg(agent.rank(each)["slate"], clicked) for each in requests])
    return np.mean(scores, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(LOADERS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.names:
        dataset = LOADERS[name](arguments.data / name)
        options = dataset.fit_options | {"user_features": dataset.user_features}
        default = slatewise.fit(dataset.train, seed=arguments.seed, **options)
        myopic = slatewise.fit(dataset.train, seed=arguments.seed, discount=0, **options)
        scores = zip(measure_ndcg(default, dataset), measure_ndcg(myopic, dataset), strict=True)
        planning = default.notes["fit"]["planning"]
        print(f"{name}: planning weight {planning['weight']:.2f} ({planning['reason']})")
        for task, (ours, reference) in zip(("shown", "catalogue"), scores, strict=True):
            print(f"  {task}: {ours:.3f} against {reference:.3f} with --discount 0", flush=True)


if __name__ == "__main__":
    main()
