import json

import pytest

from slatewise.bench import presets
from slatewise.bench.methods import role, trainer
from slatewise.bench.presets import Plan, Target, Task
from slatewise.bench.report import find_report_directory, write_report
from slatewise.bench.running import adjusted, check, missing_cells
from slatewise.bench.runs import Cell, Run, load_runs, run_cell
from slatewise.bench.summary import summarise
from slatewise.cli.bench import PRESETS
from slatewise.errors import InputError

OWN_CODE = """
from slatewise.bench.learner import Learner
from slatewise.envs.registry import single

def shop():
    return single("lowrank", items=10)

class First(Learner):
    def __init__(self, sizes, seed, label=""):
        super().__init__(sizes, seed)

    def choose(self, states, items, mask, explore):
        return self.best(states[:, :1] * 0 + items[..., 0], mask)
"""


def test_a_benchmark_resumes_and_takes_the_users_own_code(command, page, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_CODE)
    mine = "mine:First?label=<img src=x onerror=alert(1)>"
    options = ["bench", "--task", "mine:shop", "--steps", 2100, "--visits", 8, "--json"]
    first = command(*options, "--method", "linucb", "--seeds", 2, cwd=tmp_path).json
    lost, kept = sorted((tmp_path / "bench/runs").iterdir())
    lost.unlink()
    written = kept.stat().st_mtime_ns
    second = command(*options, "--method", "linucb", "--method", mine, cwd=tmp_path).json

    assert kept.stat().st_mtime_ns == written
    methods = second["tasks"][0]["methods"]
    assert methods["linucb"] == first["tasks"][0]["methods"]["linucb"]
    assert methods["linucb"]["curve"][-1][0] == 2100
    assert (methods[mine]["seeds"], methods[mine]["curve"]) == (2, [])
    page.goto((tmp_path / second["page"]).as_uri())
    assert page.locator("#task-1 td:first-child").all_inner_texts() == ["linucb", mine]
    assert page.locator("#task-1 svg").is_visible()


def test_a_slip_is_refused_before_anything_runs(command, tmp_path):
    refused = command("bench", "--method", "random", "--method", "dqn", status=2, cwd=tmp_path)
    assert "unknown method 'dqn'" in refused.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "task", "method", "message"),
    [
        ("slow", "lock", "random", "unknown preset 'slow'"),
        ("quick", "lock", "slatewise?explor=epsilon", "no option 'explor'"),
        ("quick", "lock", "slatewise?explore=wild", "explore is 'wild'"),
        ("quick", "lock", "linucb?alpha=-1", "alpha"),
        ("quick", "lock", "myopic?discount=0.5", "discount"),
        ("quick", "lock", "oracle?depth=2", "no option 'depth'"),
        ("quick", "lock", "operator:add?x=1", "cannot call"),
        ("quick", "lokc", "oracle", "unknown environment"),
        ("quick", "slatewise/Lock-v0", "oracle", "no oracle"),
    ],
)
def test_a_slip_is_named(name, task, method, message):
    with pytest.raises(InputError, match=message):
        check(adjusted(presets.preset(name), [task], [method]))


def test_slatewise_is_scored_as_it_learns_and_its_phi_is_measured():
    run = run_cell(Cell("lowrank", "slatewise", 0, 4000, 2))
    steps, returns = zip(*run.curve, strict=True)
    assert list(steps) == sorted(set(steps))
    assert (steps[-1], returns[-1]) == (4000, run.final)
    assert 1 > run.measures["learned_features"] > run.measures["random_features"] > 0


def made_up(task, method, seed, *values, **measures):
    curve = [(task.steps * n // len(values), value) for n, value in enumerate(values, 1)]
    cell = Cell(task.name, method, seed, task.steps, 10)
    return Run(cell, curve if len(values) > 1 else [], [values[-1]], 0.0, measures)


def test_the_summary_finds_the_target_and_the_best_baseline():
    task = Task("lowrank", 400, Target(0.5, "oracle", "myopic-oracle"))
    runs = [
        made_up(task, "slatewise", 0, 1, 5, 6, 9),
        made_up(task, "slatewise", 1, 1, 3, 8, 11),
        made_up(task, "slateq", 0, 1, 2, 5, 4),
        made_up(task, "random", 0, 1),
        made_up(task, "oracle", 0, 12),
        made_up(task, "myopic-oracle", 0, 2),
        made_up(task, "slateq", task.seeds, 50, 50),
        made_up(task._replace(steps=800), "slateq", 0, 50, 50),
    ]
    (standings,) = summarise(Plan((task,), presets.EVERY_METHOD), runs)
    assert (standings.target, standings.best_baseline) == (7, "slateq")
    assert standings.rows()[:2] == [
        ["slatewise", "10.0", "-2.71 to 22.7", "2", "300", "200"],
        ["slateq", "4.00", "", "1", "not reached", ""],
    ]


@pytest.mark.parametrize("name", ["scaling", "depth", "representation", "ablations"])
@pytest.mark.parametrize("only_references", [False, True])
def test_each_claim_gets_its_plot(name, only_references, tmp_path):
    plan = presets.preset(name)
    runs = [
        made_up(task, method, 0, 1.0, 2.0, learned_features=0.9)
        for task in plan.tasks
        for method in plan.methods
        if role(method) != "reference" and not only_references
    ]
    runs += [made_up(task, "oracle", 0, 2.0) for task in plan.tasks]
    runs += [made_up(task, "myopic-oracle", 0, 0.5) for task in plan.tasks]
    results = write_report(tmp_path, name, summarise(plan, runs))
    assert json.loads((tmp_path / "results.json").read_text())["page"] == results["page"]
    assert only_references or "role-mark" in (tmp_path / "claim.svg").read_text()


def test_the_help_lists_every_preset_and_their_methods_exist():
    pytest.importorskip("vowpalwabbit")
    assert PRESETS.rstrip(".").replace(" or", ",").split(", ") == list(presets._PRESETS)
    for name in presets._PRESETS:
        for method in presets.preset(name).methods:
            assert role(method) == "reference" or callable(trainer(method))


def test_a_run_scored_on_too_few_visits_is_run_again(tmp_path):
    task = Task("lock", 400, seeds=1, visits=10)
    made_up(task, "random", 0, 0.1).save(tmp_path)
    assert not missing_cells(
        Plan(
            (task,),
            ("random",),
        ),
        tmp_path,
    )
    assert missing_cells(
        Plan(
            (task._replace(visits=11),),
            ("random",),
        ),
        tmp_path,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 2}', "has format 2"), ('{"for', "damaged"), ('{"format": 1}', "damaged")],
)
def test_a_newer_or_damaged_run_is_refused(tmp_path, text, message):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/a.json").write_text(text)
    with pytest.raises(InputError, match=rf"a\.json.*{message}"):
        load_runs(tmp_path)


def test_bench_second_custom_run_keeps_the_first_report(command, tmp_path):
    options = ["bench", "--method", "random", "--seeds", 1, "--visits", 4, "--json", "--task"]
    pages = [command(*options, task, cwd=tmp_path).json["page"] for task in ("lock", "interest")]
    assert pages == ["bench/quick/index.html", "bench/quick-2/index.html"]
    directory = tmp_path / "bench" / "quick"
    assert json.loads((directory / "results.json").read_text())["tasks"][0]["task"] == "lock"
    repeated = summarise(Plan((Task("lock", 30_000),), ("random",)), load_runs(tmp_path / "bench"))
    assert find_report_directory(directory, repeated) == directory
