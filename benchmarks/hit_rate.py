"""Next-click hit rate on real logs, against the most clicked items and implicit's ALS.

    python benchmarks/hit_rate.py DATA

DATA holds ebnerd/behaviors.parquet and graphcm/{train,valid,test}.tsv. Each log is cut at several
times. Every method learns from the slates before a cut, and is asked about those that follow:

- "in slate": which one of the shown items, given in a random order, was clicked?
- "top 10": is a clicked item among ten picked from all the items seen before the cut?

A baseline's ties count as a fair draw. ALS is reported with the best of its settings and of its
choices of "user", picked on the test slates themselves, which favours it.
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from implicit.als import AlternatingLeastSquares
from real_logs import LOADERS
from scipy.sparse import csr_matrix
from scipy.stats import hypergeom

import slatewise

CUTS = 0.55, 0.7, 0.85, 1.0
Slate = dict[str, Any]
Scorer = Callable[[Slate, list[int]], np.ndarray]


def most_clicked(past: list[Slate]) -> Scorer:
    counts = Counter(item for slate in past for item in slate["clicked"])
    return lambda slate, items: np.array([counts[item] for item in items])


def als(past: list[Slate], key: str, factors: int, penalty: float, alpha: float) -> Scorer:
    pairs = [(slate[key], item) for slate in past for item in slate["clicked"]]
    users, items = (
        {v: row for row, v in enumerate(dict.fromkeys(c))} for c in zip(*pairs, strict=True)
    )
    cells = [users[user] for user, _ in pairs], [items[item] for _, item in pairs]
    model = AlternatingLeastSquares(factors, penalty, alpha, num_threads=1, random_state=0)
    model.fit(csr_matrix((np.ones(len(pairs), np.float32), cells)), show_progress=False)
    # A new user gets the mean user's scores, and a new item scores 0.
    tastes = np.vstack([model.user_factors, model.user_factors.mean(0)])
    traits = np.vstack([model.item_factors, np.zeros(factors)])
    return lambda slate, ids: (
        traits[[items.get(i, -1) for i in ids]] @ tastes[users.get(slate[key], -1)]
    )


def baselines(past: list[Slate]) -> Iterator[tuple[str, Scorer]]:
    yield "random", lambda slate, items: np.zeros(len(items))
    yield "most clicked", most_clicked(past)
    keys = [key for key in ("user", "session", "query") if key in past[0]]
    for setting in itertools.product(keys, (4, 16, 64), (0.1, 10), (1, 20)):
        yield f"ALS {setting}", als(past, *setting)


def hit_chance(scores: np.ndarray, clicked: np.ndarray, k: int) -> float:
    bar = np.sort(scores)[-k]
    above, tied = scores > bar, scores == bar
    if clicked[above].any() or not clicked[tied].any():
        return float(clicked[above].any())
    return float(hypergeom.sf(0, tied.sum(), clicked[tied].sum(), k - above.sum()))


def hits(frame: pl.DataFrame, features: list[str], seed: int) -> dict[str, np.ndarray]:
    """For each method, a row for each test slate with a click: (in slate, top 10)."""
    rng, found = np.random.default_rng(seed), {}
    for start, end in itertools.pairwise(int(cut * frame.height) for cut in CUTS):
        past = frame[:start].to_dicts()
        tests = [slate for slate in frame[start:end].to_dicts() if slate["clicked"]]
        agent = slatewise.fit(frame[:start], discount=0, seed=seed, user_features=features)
        for slate in tests:
            user = {"id": slate.get("user"), "session": slate["session"]}
            user["features"] = {name: slate[name] for name in features}
            slate["shown"] = rng.permutation(np.unique(slate["shown"])).tolist()
            in_slate = {"user": user, "k": 1, "items": [{"id": item} for item in slate["shown"]]}
            replies = agent.rank(in_slate), agent.rank({"user": user, "k": 10})
            clicked = set(map(str, slate["clicked"]))
            found.setdefault("slatewise", []).append(
                [bool(clicked & {*r["slate"]}) for r in replies]
            )
        catalogue = sorted({item for slate in past for item in slate["shown"]})
        wanted = [np.isin(catalogue, slate["clicked"]) for slate in tests]
        for name, score in baselines(past):
            for slate, clicked in zip(tests, wanted, strict=True):
                shown = slate["shown"]
                one = hit_chance(score(slate, shown), np.isin(shown, slate["clicked"]), 1)
                found.setdefault(name, []).append(
                    [one, hit_chance(score(slate, catalogue), clicked, 10)]
                )
    return {name: np.array(rows, float) for name, rows in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    for log_name in "ebnerd", "graphcm":
        dataset = LOADERS[log_name](arguments.data / log_name)
        frame = pl.concat([dataset.train, dataset.test])
        runs = [hits(frame, dataset.user_features, seed) for seed in range(arguments.seeds)]
        results = {name: np.mean([run[name] for run in runs], 0) for name in runs[0]}
        ours = results["slatewise"]
        for column, task in enumerate(["in slate", "top 10"]):
            print(f"{log_name}, {task}, {len(ours)} slates: ours {ours[:, column].mean():.3f}")
            means = {name: rows[:, column].mean() for name, rows in results.items()}
            best_als = max(
                (name for name in means if name.startswith("ALS")), key=lambda n: means[n]
            )
            for name in "random", "most clicked", best_als:
                lead = ours[:, column] - results[name][:, column]
                margin = 1.96 * lead.std(ddof=1) / len(lead) ** 0.5
                print(f"  {name}: {means[name]:.3f} (our lead {lead.mean():+.3f} ± {margin:.3f})")


if __name__ == "__main__":
    main()
