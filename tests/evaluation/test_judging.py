"""simulate, fit and evaluate together, on a task with exact answers; and the page they write."""

import gymnasium
import polars as pl
import pytest

import slatewise
from slatewise import InputError
from slatewise.envs.oracle import Oracle
from slatewise.evaluation.log_page import write_log_page
from slatewise.evaluation.verdict import verdict
from slatewise.logs.reading import read_log

ENV = "lowrank?items=12"
MARKUP = "<img/src=x/onerror=alert(1)></table>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("model")


@pytest.fixture(scope="module")
def first_log():
    return slatewise.simulate(ENV, 12_000)


@pytest.fixture(scope="module")
def agent(first_log, folder):
    return slatewise.fit(first_log, out=folder)


@pytest.fixture(scope="module")
def result(agent):
    return slatewise.evaluate(agent, log=slatewise.simulate(ENV, 20_000, "random", seed=1))


def test_a_biased_log_teaches_a_policy_for_the_long_term(agent):
    oracle = Oracle(ENV)
    assert oracle.progress(oracle.of_policy(agent)) > 0.6
    planning = agent.notes["fit"]["planning"]
    assert planning["weight"] > 0.9
    assert planning["changed_fraction"] > 0.5


def test_the_value_of_whole_visits_is_estimated_for_both_policies(agent, result):
    oracle = Oracle(ENV)
    truths = oracle.of_policy(agent), oracle.random()
    for side, truth in zip((result, result["logging_policy"]), truths, strict=True):
        assert side["value_per_visit"]["low"] < truth < side["value_per_visit"]["high"]
    assert (result["outcome"], result["resampled_by"]) == ("better", "user")


def test_fitted_rows_are_never_evidence(agent, first_log):
    evidence = slatewise.evaluate(agent, log=first_log.reverse())["evidence"]
    assert evidence["left_out"] == {"the model was fitted on it": agent.memory.steps}
    assert evidence["slates"] == first_log.height - agent.memory.steps


def test_the_command_judges_a_saved_model_by_a_simulated_log(agent, folder, command, tmp_path):
    log = tmp_path / "log.csv"
    command("simulate", ENV, "--slates", 1_500, "--policy", folder, "--seed", 2, "--out", log)
    printed = command("evaluate", folder, "--log", log, "--json").json
    assert printed["rows"] == printed["evidence"]["slates"] == 1_500
    found = printed["reward_per_slate"]
    assert found["low"] < found["estimate"] < found["high"]
    assert printed["overlap"] > 0.6
    assert (folder / "evaluation.html").exists()


def test_a_fitted_agent_goes_on_learning_online(agent, folder):
    resumed = slatewise.load(folder)
    oracle = Oracle(ENV)
    before = oracle.of_policy(resumed)
    with gymnasium.make("slatewise/LowRank-v0", items=12) as env:
        seen, _ = env.reset(seed=0)
        for _ in range(300):
            slate = resumed.recommend(seen["user"], seen["items"], explore=True).slate
            after, reward, left, cut, info = env.step(slate)
            outcome = info["clicks"], reward, after["user"], left
            resumed.observe(seen["user"], seen["items"], slate, *outcome)
            seen = env.reset()[0] if left or cut else after
    resumed.refit()
    assert resumed.memory.steps == agent.memory.steps + 300
    assert resumed.rank({})["model"] != agent.rank({})["model"]
    assert oracle.of_policy(resumed) > 0.85 * before


def test_each_format_of_a_simulated_log_reads_alike(tmp_path):
    frames = []
    for suffix in "parquet", "csv", "tsv", "jsonl":
        slatewise.simulate("interest", 40, "random", out=tmp_path / f"log.{suffix}")
        frames.append(read_log(tmp_path / f"log.{suffix}").frame)
    assert frames[0].height == 40
    assert all(frame.equals(frames[0]) for frame in frames)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --env or --log"),
        ({"log": pl.DataFrame(), "shwon": "a"}, "unknown option 'shwon'"),
        ({"env": ENV, "shown": "a"}, "go with --log"),
        ({"env": ENV, "out": "log.csv"}, r"must end in \.html"),
    ],
)
def test_bad_options_are_refused(agent, options, message):
    with pytest.raises(InputError, match=message):
        slatewise.evaluate(agent, **options)


@pytest.mark.parametrize(
    ("slate", "visit", "has_long_visits", "outcome"),
    [
        (-1, 1, True, "better"),
        (1, -1, True, "worse"),
        (-1, 0, True, "unclear"),
        (1, 0, True, "unclear"),
        (1, None, True, "unclear"),
        (-1, None, True, "unclear"),
        (1, None, False, "better"),
        (-1, None, False, "worse"),
    ],
)
def test_verdict_uses_reward_per_slate_only_for_single_slate_visits(
    slate, visit, has_long_visits, outcome
):
    def figures(**signs):
        return {
            name: {"estimate": None, "reason": "none"}
            if sign is None
            else {"estimate": sign, "low": sign - 0.5, "high": sign + 0.5}
            for name, sign in signs.items()
        }

    both = figures(reward_per_slate=slate, value_per_visit=visit)
    assert verdict({"difference": both, "logging_policy": both}, has_long_visits)[0] == outcome


def test_myopic_model_on_a_planners_log_is_not_better(agent):
    log = slatewise.simulate(ENV, 4_000, agent, seed=3)
    result = slatewise.evaluate(agent.myopic(), log=log)
    assert result["difference"]["reward_per_slate"]["low"] > 0
    assert result["outcome"] in ("unclear", "worse")


def test_evaluate_with_outlying_and_unknown_rewards_keeps_its_estimate(agent):
    log = slatewise.simulate(ENV, 3_000, "random", seed=4)
    index = pl.int_range(pl.len())
    reward = pl.when(index % 300 == 0).then(1.78e9).when(index % 20 != 1).then("reward")
    expected, actual = (
        slatewise.evaluate(agent, log=each)["reward_per_slate"]
        for each in (log, log.with_columns(reward=reward))
    )
    assert actual["estimate"] == pytest.approx(expected["estimate"], rel=0.05)
    mostly_unknown = log.with_columns(pl.when(index % 2 == 0).then("reward"))
    assert "is unknown" in slatewise.evaluate(agent, log=mostly_unknown)["reason"]


def test_the_report_stands_alone_in_a_browser(agent, folder, page):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(address := (folder / "report.html").as_uri())
    assert fetched == [address]
    assert agent.notes["fit"]["verdict"] in page.inner_text("#verdict")
    assert "held-out visits confirm" in page.inner_text("#planning")
    assert "12,000" in page.inner_text("#read")
    for section in "items", "positions", "calibration":
        assert page.locator(f"#{section} svg").first.bounding_box()["height"] > 100


def test_a_logs_text_stays_text_in_the_report(result, page, tmp_path):
    item = {"id": MARKUP, "now": 1.0, "later": -2.0, "shown": 50}
    marked = result | {"notes": [MARKUP], "diagnostics": result["diagnostics"] | {"items": [item]}}
    write_log_page(tmp_path / "page.html", MARKUP, marked, None)
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator("img").count() == 0
    assert all(MARKUP in page.inner_text(part) for part in ("h1", "#items table", "#read"))
