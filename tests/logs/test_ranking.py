"""From a log to replies by id, in Python and on the command line."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from logs.shop import ITEMS, OPTIONS, shop_log, topics

import slatewise
from slatewise import InputError
from slatewise.logs.ranking import rank_all
from slatewise.logs.requests import Feedback, RankRequest, parse

PHONE, DESKTOP = ({"features": {"device": device}} for device in ("phone", "desktop"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("model")


@pytest.fixture(scope="module")
def agent(folder):
    agent = slatewise.fit(shop_log(2_000), discount=0, **OPTIONS)
    agent.save(folder)
    return agent


def test_different_users_get_what_they_like_under_their_own_ids(agent):
    assert topics(agent.rank({"user": PHONE})) == ["sport"] * 3
    assert topics(agent.rank({"user": DESKTOP, "k": 4})) == ["news"] * 4
    assert sorted(agent.rank({"k": 12})["slate"]) == sorted(ITEMS["id"])
    assert agent.rank({"items": [{"id": 7}], "event_id": 5}) | {"model": ""} == {
        "event_id": "5",
        "slate": ["7"],
        "probability": 1,
        "model": "",
    }


def test_several_clicks_on_a_slate_choose_a_model_that_allows_them(agent):
    assert agent.notes["fit"]["choice_model"] != "logit"


def test_a_new_item_is_scored_by_its_features(agent):
    items = [{"id": f"new {topic}", "features": {"topic": topic}} for topic in ("news", "sport")]
    for user, liked in (PHONE, "new sport"), (DESKTOP, "new news"):
        assert agent.rank({"user": user | {"id": "new"}, "items": items, "k": 1})["slate"] == [
            liked
        ]


def test_items_that_cannot_be_told_apart_keep_the_callers_order(agent):
    ids = [f"unknown {number}" for number in range(40)]
    assert agent.rank({"items": [{"id": each} for each in ids], "k": 1})["slate"] == ids[:1]


def test_too_few_allowed_items_give_a_shorter_slate(agent):
    ids = ITEMS["id"].to_list()
    assert agent.rank({"exclude": [*ids[1:], "unknown"]})["slate"] == ["007"]
    assert agent.rank({"exclude": ids})["slate"] == agent.rank({"items": []})["slate"] == []


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"user": {"features": {"age": float("nan")}}}, "user feature 'age' is NaN"),
        ({"items": [{"id": 10**3000}]}, "an id has 3,001 characters"),
        ({"items": [{"id": 7}, {"id": "7"}]}, "'7' twice"),
        ({"k": 0}, r"\$\.k"),
        ({"itmes": []}, "itmes"),
        ("{", "truncated"),
    ],
)
def test_a_bad_request_is_refused_by_name(agent, request_, message):
    with pytest.raises(InputError, match=message):
        agent.rank(request_)


def test_null_is_the_same_as_absent():
    assert parse('{"exclude": null, "k": null}', RankRequest) == RankRequest()
    assert parse('{"event_id": 1, "clicked": null, "left": null}', Feedback) == Feedback("1")


def mixed_requests(count):
    rng, ids = np.random.default_rng(0), ITEMS["id"].to_numpy()
    for number in range(count):
        request = {"event_id": f"e{number}", "user": {"id": f"u0-{number}"} | PHONE}
        request["exclude"] = rng.choice(ids, rng.integers(3)).tolist()
        if number % 3:
            request["items"] = [{"id": i} for i in rng.permutation(ids)[: rng.integers(4, 6)]]
        yield request


def test_a_batch_gives_what_single_requests_give(agent):
    requests = list(mixed_requests(60))
    singly = [agent.rank(request)["slate"] for request in requests]
    assert [reply.slate for reply in rank_all(agent, requests)] == singly


def test_the_command_answers_line_for_line_and_goes_on_after_a_bad_one(agent, folder, command):
    requests = list(mixed_requests(5))
    lines = [*map(json.dumps, requests[:2]), "not JSON", "", *map(json.dumps, requests[2:])]
    done = command("recommend", folder, input="\n".join(lines), status=2)
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert replies.pop(2)["error"].startswith("line 3: ")
    assert replies == [agent.rank(request) for request in requests]
    assert "line 3" in done.stderr


def test_the_command_replies_before_its_input_ends_and_loads_no_learner(agent, folder):
    program = "from slatewise.cli.main import main; main()"
    arguments = [sys.executable, "-X", "importtime", "-c", program, "recommend", folder]
    with (
        (folder / "imports").open("w") as imports,
        subprocess.Popen(arguments, stdin=-1, stdout=-1, stderr=imports) as process,
    ):
        process.stdin.write(b"{}\n")
        process.stdin.flush()
        assert len(json.loads(process.stdout.readline())["slate"]) == 3
    loaded = {line.split()[-1] for line in (folder / "imports").read_text().splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"jax", "polars", "altair", "scipy"}


def test_a_log_without_probabilities_gives_no_estimate_and_says_why(agent):
    result = slatewise.evaluate(agent, log=shop_log(300, seed=1))
    for found in result["reward_per_slate"], result["estimators"]["importance_weighted"]:
        assert found["estimate"] is None
        assert "no probabilities" in found["reason"]
    assert result["logging_policy"]["reward_per_slate"]["estimate"] > 0


def test_a_log_that_lacks_a_feature_of_the_model_is_refused(agent):
    with pytest.raises(InputError, match="user feature 'device'"):
        slatewise.evaluate(agent, log=shop_log(50, seed=1).drop("device"))


def test_a_log_too_poor_to_learn_from_still_gives_a_model_and_a_report(tmp_path):
    agent = slatewise.fit(shop_log(6).with_columns(clicked=pl.lit("")), out=tmp_path)
    assert len(agent.rank({})["slate"]) == 3
    assert "no slate has a click" in (tmp_path / "report.html").read_text(encoding="utf-8")
