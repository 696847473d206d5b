"""Every kind of model answers through every interface, exploring or not."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from logs.shop import ITEMS, OPTIONS, shop_log
from serving.traffic import Desk
from shops import Shop

import slatewise
from slatewise.serving.calls import read_feedback, read_rank
from slatewise.serving.refitting import refit_if_due
from slatewise.serving.store import Store
from slatewise.serving.versions import import_model, load_version

TESTS = Path(__file__).parents[1]
FEW_STEPS = 600
"""So few that some latents are still new, and exploring takes its rarest branches."""
K = 2


class Case(NamedTuple):
    """A saved model, with one user and some items, both as arrays and as a request."""

    directory: Path
    user: Any
    items: Any
    request: dict[str, Any]

    def get_ids(self, rows):
        return [self.request["items"][row]["id"] for row in rows]


def create_vector_case(directory, user_width, item_width):
    rng = np.random.default_rng(0)
    user, items = rng.normal(size=user_width), rng.normal(size=(8, item_width))
    described = [
        {"id": f"i{row}", "features": {"vector": vector}}
        for row, vector in enumerate(items.tolist())
    ]
    request = {"user": {"features": {"vector": user.tolist()}}, "items": described, "k": K}
    return Case(directory, user, items, request)


def create_log_case(directory, has_features=True):
    ids, features = ITEMS["id"].to_list(), {"device": "phone", "age": 31.5} if has_features else {}
    request = {"user": {"features": features}, "items": [{"id": each} for each in ids], "k": K}
    items = ITEMS.drop("id").rows() if has_features else ids
    return Case(directory, list(features.values()), items, request)


def serve_requests(store, case, count):
    """The replies to `count` users, each of whom then clicks the first item or nothing."""
    desk = Desk(store)
    requests = [
        case.request | {"user": case.request["user"] | {"id": f"new-{index}"}}
        for index in range(count)
    ]
    replies = desk.send(read_rank, *requests)
    feedback = [
        {"event_id": reply["event_id"], "clicked": reply["slate"][: index % 2]}
        for index, reply in enumerate(replies)
    ]
    assert all(isinstance(reply, dict) for reply in desk.send(read_feedback, *feedback))
    return replies


@pytest.fixture(
    scope="module",
    params=[
        "trained",
        "trained with history",
        "fitted",
        "fitted to ids",
        "refitted",
        "migrated trained",
        "migrated fitted",
    ],
)
def case(request, tmp_path_factory, end_waits):
    kind, directory = request.param, tmp_path_factory.mktemp("model")
    if kind == "migrated trained":
        return create_vector_case(TESTS / "formats" / "model-1", 10, 5)
    if kind == "migrated fitted":
        return create_log_case(TESTS / "logs" / "models" / "format-1")
    if kind.startswith("fitted"):
        has_features = kind == "fitted"
        slatewise.fit(shop_log(600), **(OPTIONS if has_features else {})).save(directory)
        return create_log_case(directory, has_features)
    slatewise.train(Shop, FEW_STEPS, history=kind == "trained with history", out=directory)
    case = create_vector_case(directory, 3, 3)
    if kind == "refitted":
        with Store(tmp_path_factory.mktemp("store"), create=True) as store:
            imported = import_model(store, directory)
            serve_requests(store, case, 300)
            end_waits(store)
            refit_if_due(store, 0)
            assert store.controls().serving > imported
            load_version(store, store.controls().serving).save(directory)
    return case


def test_greedy_slate_is_the_same_through_every_interface(case, command, local_store):
    agent = slatewise.load(case.directory)
    decision = agent.recommend(case.user, case.items, K)
    expected = case.get_ids(decision.slate)
    assert (len(set(expected)), decision.probability, decision.log_probability) == (K, 1, 0)
    batch = agent.recommend_batch([case.user] * 2, agent.catalogue(case.items), K)
    assert [case.get_ids(slate) for slate in batch.slates] == [expected] * 2
    assert agent.rank(case.request)["slate"] == expected
    output = command("recommend", case.directory, input=json.dumps(case.request)).stdout
    assert json.loads(output)["slate"] == expected
    import_model(local_store, case.directory)
    local_store.set_controls(explore_share=0.0, holdout=0.0)
    assert serve_requests(local_store, case, 1)[0]["slate"] == expected


def test_exploring_gives_valid_slates_through_every_interface(case, local_store, tmp_path):
    agent = slatewise.load(case.directory)
    # Every latent counts as new, whichever one this user falls in.
    agent.policy.known.novelty.probe_rate[:] = 0.5
    agent.save(tmp_path / "model")
    decisions = [agent.recommend(case.user, case.items, K, explore=True) for _ in range(50)]
    assert any(decision.explored for decision in decisions)
    for decision in decisions:
        assert len(set(decision.slate.tolist())) == len(decision.explain()) - 1 == K
        assert math.exp(decision.log_probability) == pytest.approx(decision.probability)
    import_model(local_store, tmp_path / "model")
    local_store.set_controls(explore_share=1.0)
    replies = serve_requests(local_store, case, 50)
    assert all(len(set(reply["slate"])) == K and 0 < reply["probability"] <= 1 for reply in replies)
    assert len({tuple(reply["slate"]) for reply in replies}) > 1


def test_observe_and_refit_go_on_learning(case):
    agent = slatewise.load(case.directory)
    learned, histories = agent.schedule.learned, agent.start_histories(1)
    for step in range(20):
        history, clicks = histories[0], [step % 2, 0]
        slate = agent.recommend(case.user, case.items, K, explore=True, history=history).slate
        agent.observe(case.user, case.items, slate, clicks, step % 2, case.user, history=history)
        shown = [case.items[row] for row in slate]
        histories = agent.advance_histories(histories, [shown], [clicks])
    assert histories.shape == (1, agent.history_width)
    assert histories.any() == (agent.history_width > 0)
    agent.refit()
    assert agent.schedule.learned == learned + 20
    assert len(agent.rank(case.request)["slate"]) == K
