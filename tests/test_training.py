import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from shops import Shop

import slatewise
from slatewise import InputError
from slatewise.collecting import Collector
from slatewise.envs.lanes import Lanes
from slatewise.envs.oracle import Oracle
from slatewise.envs.registry import make_vector
from slatewise.evaluation.rollouts import RandomPolicy, rollout


def weights(agent):
    known = agent.policy.known
    return np.concatenate([part.ravel() for part in (*known.model.net, known.greedy.plan.values)])


def stop_after(steps):
    def progress(report):
        if report.steps > steps:
            raise KeyboardInterrupt

    return progress


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        slatewise.train(Shop, 1600, seed=3, out=tmp_path, progress=stop_after(700))
    with pytest.raises(InputError, match="unfinished run whose seed was 3"):
        slatewise.train(Shop, 1600, seed=4, out=tmp_path)
    seen = []
    resumed = slatewise.train(Shop, 1600, seed=3, out=tmp_path, progress=seen.append)
    assert seen[0].steps > 1000
    assert np.array_equal(weights(resumed), weights(slatewise.train(Shop, 1600, seed=3)))
    assert not np.array_equal(weights(resumed), weights(slatewise.train(Shop, 1600, seed=4)))


def test_the_command_resumes_after_a_kill(command, tmp_path):
    args = ["train", "lowrank", "--steps", "3000", "--visits", "50", "--out", str(tmp_path)]
    program = [sys.executable, "-c", "from slatewise.cli.main import main; main()"]
    with subprocess.Popen([*program, *args], stderr=subprocess.DEVNULL) as doomed:
        while not (tmp_path / "checkpoint.safetensors").exists() and doomed.poll() is None:
            time.sleep(0.01)
        doomed.kill()
    assert doomed.returncode == -signal.SIGKILL
    result = command(*args, "--json").json
    assert set(result["return_per_visit"]) == {"model", "myopic", "random"}
    assert "<svg" in (page := (tmp_path / "report.html").read_text()) or "data:image" in page
    unbroken = slatewise.train("lowrank", 3000)
    assert np.array_equal(weights(slatewise.load(tmp_path)), weights(unbroken))


def test_the_command_names_bad_input(command, tmp_path):
    assert "unknown environment 'lok'" in command("train", "lok", status=2, cwd=tmp_path).stderr
    assert "ucb" in command("train", "lock", "--explore", "x", status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("explore", ["paper", "epsilon", "boltzmann", "none"])
def test_every_way_of_exploring_learns_tastes(explore):
    agent = slatewise.train(Shop, 1200, discount=0.5, explore=explore)
    assert rollout(Shop, agent, 300).mean() > 1.25 * rollout(Shop, RandomPolicy(), 300).mean()


def test_one_masked_instance_with_a_huge_offset_is_learned():
    agent = slatewise.train(Shop(masked=True, offset=1e4), 1200)
    items = np.vstack([np.eye(3), -np.eye(3)]) * 1.5 + 1e4
    assert [agent.recommend(taste, items, k=1).slate[0] for taste in items] == list(range(6))


def test_the_bonus_opens_a_lock():
    agent = slatewise.train("lock?depth=4", 9000)
    assert rollout("lock?depth=4", agent, 200).mean() > 0.9


def test_hidden_clicks_are_learned_through_the_sum_over_the_slate():
    name = "lowrank?hidden_clicks=true"
    oracle = Oracle(name)
    assert oracle.progress(oracle.of_policy(slatewise.train(name, 8000))) > 0.4


def test_hidden_interests_get_a_history():
    agent = slatewise.train("interest", 6000)
    assert agent.history_width > 0
    assert (
        rollout("interest", agent, 600).mean()
        > 1.3 * rollout("interest", RandomPolicy(), 600).mean()
    )


def test_a_user_who_owns_the_loop_can_feed_outcomes():
    env, agent = Shop(), slatewise.Agent(3, 3, k=2)
    seen, _ = env.reset(seed=0)
    for _ in range(1000):
        slate = agent.recommend(seen["user"], seen["items"], explore=True).slate
        after, reward, left, _, info = env.step(slate)
        agent.observe(
            seen["user"], seen["items"], slate, info["clicks"], reward, after["user"], left
        )
        seen = env.reset()[0] if left else after
    assert rollout(Shop, agent, 300).mean() > 1.25 * rollout(Shop, RandomPolicy(), 300).mean()


def test_train_checkpoint_of_another_environment_raises(tmp_path):
    class OtherShop(Shop):
        pass

    with pytest.raises(KeyboardInterrupt):
        slatewise.train(Shop, 1600, out=tmp_path, progress=stop_after(0))
    with pytest.raises(InputError, match="whose factory was Shop"):
        slatewise.train(OtherShop, 1600, out=tmp_path)
    for options in ({"offset": 1.0}, {"masked": True}):
        with pytest.raises(InputError, match="another environment"):
            slatewise.train(partial(Shop, **options), 1600, out=tmp_path)


def test_collector_environment_that_ignores_its_seed_resumes():
    class UnseededShop(Shop):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    agent = slatewise.Agent(3, 3, 2)
    first, second = (Collector(Lanes(make_vector(UnseededShop, 2)), agent, 0) for _ in range(2))
    first.collect(10)
    assert second.resume(agent, first.get_state(), verify=True)
    assert second.steps == 10
