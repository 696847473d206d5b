import os
import signal

import gymnasium
import numpy as np
import pytest

import slatewise
from slatewise import cluster
from slatewise.bench.runs import load_runs, run_cell
from slatewise.envs.lanes import Lanes
from slatewise.envs.oracle import Oracle
from slatewise.envs.registry import make_vector, single
from slatewise.errors import InputError
from slatewise.evaluation.rollouts import Player, RandomPolicy

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.usefixtures("two_nodes")


def trace(env, between=lambda turn: None):
    player = Player(Lanes(env), RandomPolicy(), seed=3)
    steps = []
    for turn in range(30):
        between(turn)
        if turn == 7:
            player.restart(np.arange(env.num_envs) == 1)
        steps.append(player.play()[1])
    env.close()
    assert sum((step.left | step.cut).sum() for step in steps) > 0
    return steps


def test_map_keeps_order_and_uses_both_nodes():
    def where(shard):
        return shard, ray.get_runtime_context().get_node_id()

    shards, nodes = zip(*cluster.map(where, iter(range(12)), workers=2), strict=True)
    assert shards == tuple(range(12))
    assert len(set(nodes)) == 2


def test_a_shard_whose_worker_is_killed_counts_once(tmp_path):
    def fragile(shard):
        if shard == 2 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return shard * shard

    assert sorted(cluster.completed(fragile, range(5), 2)) == [(n, n * n) for n in range(5)]
    assert (tmp_path / "died").exists()


def test_bad_input_on_a_worker_reads_as_it_does_here():
    with pytest.raises(InputError, match=r"^lock has no option 'dept'"):
        cluster.map(lambda name: make_vector(name, 1), ["lock?dept=3"], workers=2)


@pytest.mark.parametrize("env", ["lowrank?hidden_clicks=true", "sardine:SlateRerank-Bored"])
def test_remote_lanes_take_the_same_steps(env):
    if env.startswith("sardine"):
        pytest.importorskip("sardine")
    np.testing.assert_equal(trace(cluster.remote_vector(env, 5, 2)), trace(make_vector(env, 5)))


def test_a_killed_worker_is_replaced_and_no_step_changes():
    def env():
        return single("lock", depth=3)

    remote = cluster.remote_vector(env, 5, 2)
    killed = []

    def kill(turn):
        if turn in (4, 15):
            actor = remote.workers[turn % 2].actor
            killed.append(ray.get(actor.__ray_call__.remote(lambda _: os.getpid())))
            os.kill(killed[-1], signal.SIGKILL)

    np.testing.assert_equal(trace(remote, kill), trace(make_vector(env, 5)))
    assert len(set(killed)) == 2


def test_an_instance_cannot_be_spread():
    with pytest.raises(InputError, match="name or a factory"):
        cluster.remote_vector(single("lock"), 4, 2)


def test_training_gives_the_same_agent():
    oracle = Oracle("lowrank")
    env = "slatewise.envs.registry:single?name=lowrank"  # single lanes, which can be split
    alone, spread = (slatewise.train(env, steps=1200, workers=workers) for workers in (1, 2))
    assert spread.notes["curve"] == alone.notes["curve"]
    slates = (agent.recommend_batch(oracle.users, oracle.items).slates for agent in (alone, spread))
    np.testing.assert_equal(*slates)


def test_a_benchmark_gives_the_same_runs(command, tmp_path):
    options = ["--task", "lowrank", "--method", "linucb", "--steps", 3000, "--out", tmp_path]
    table = command("bench", *options, "--workers", 2, "--json").json["tasks"][0]["methods"]
    assert table["linucb"]["seeds"] == 2
    spread = load_runs(tmp_path)
    assert [run.curve for run in spread] == [run_cell(run.cell).curve for run in spread]


def test_remote_vector_close_closes_the_workers_environments(tmp_path):
    class MarkClosed(gymnasium.Wrapper):
        def close(self):
            (tmp_path / str(os.getpid())).touch()

    cluster.remote_vector(lambda: MarkClosed(single("lock")), 2, 2).close()
    assert len({path.name for path in tmp_path.iterdir()} - {str(os.getpid())}) == 2
