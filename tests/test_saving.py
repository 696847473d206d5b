import copy
import dataclasses
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from shops import shop_agent

import slatewise
from slatewise import InputError, saving
from slatewise.envs.oracle import Oracle
from slatewise.learning import history
from slatewise.learning.schedule import Schedule
from slatewise.model import network, scaling
from slatewise.persistence import container, header, schema

FORMATS = Path(__file__).parent / "formats"
FITTED_MODEL = Path(__file__).parent / "logs" / "models" / "format-1"
VERSIONS = sorted(path.name.removeprefix("model-") for path in FORMATS.glob("model-*"))


def test_a_loaded_agent_is_the_saved_one(tmp_path):
    shop_agent().save(tmp_path / "first")
    loaded = slatewise.load(tmp_path / "first")
    loaded.save(tmp_path / "second", memory=False)
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(50, 3)), rng.normal(size=(20, 3))
    expected = shop_agent().recommend_batch(users, items).slates
    forgetful = slatewise.load(tmp_path / "second")
    assert np.array_equal(forgetful.recommend_batch(users, items).slates, expected)
    assert forgetful.memory is None and loaded.memory.steps == shop_agent().memory.steps


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-99] + bytes([b[-99] ^ 1]) + b[-98:]],
    ids=["cut", "empty", "flipped"],
)
def test_a_damaged_model_is_refused(tmp_path, damage):
    shop_agent().save(tmp_path)
    file = tmp_path / saving.MODEL_FILE
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match="is damaged"):
        slatewise.load(tmp_path)
    with pytest.raises(InputError, match="is damaged"):
        saving.deserialize_agent(file.read_bytes())


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(container, "FORMAT", container.FORMAT + 1)
        shop_agent().save(tmp_path)
    with pytest.raises(InputError, match="upgrade"):
        slatewise.load(tmp_path)


def serialize(agent):
    return saving.serialize_agent(agent, replay_buffer=True, user_data=True)


def observe_steps(agent, steps, shared_items):
    """Episodes of 7 steps, so that one spans any multiple of 10."""
    for step in steps:
        user, next_user = (np.random.default_rng(seed).normal(size=3) for seed in (step, step + 1))
        items = np.random.default_rng(0 if shared_items else step).normal(size=(200, 3))
        agent.observe(user, items, [step % 5, 9], [1, 0], 1.0, next_user, left=step % 7 == 6)


@pytest.mark.parametrize("version", VERSIONS)
def test_load_model_of_each_format_gives_the_recorded_slates(version):
    directory, oracle = FORMATS / f"model-{version}", Oracle("lowrank?items=6")
    loaded = slatewise.load(directory)
    for agent in (loaded, saving.deserialize_agent(serialize(loaded))):
        slates = agent.recommend_batch(oracle.users, oracle.items).slates
        assert (slates == np.loadtxt(directory / "slates.txt")).all(1).mean() > 0.97
        assert agent.memory.steps == agent.schedule.learned == 1200


@pytest.mark.parametrize("version", VERSIONS)
def test_train_checkpoint_of_each_format_resumes(version, tmp_path):
    shutil.copytree(FORMATS / f"checkpoint-{version}", tmp_path, dirs_exist_ok=True)
    rounds = []
    agent = slatewise.train("lowrank?items=6", 1200, out=tmp_path, progress=rounds.append)
    assert [each.steps for each in rounds] == [1200] and agent.memory.steps == 1200


def test_train_checkpoint_from_before_a_new_setting_resumes(tmp_path, monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class ExtendedSettings(slatewise.Settings):
        new_option: int = 1

    for module in ("slatewise.saving", "slatewise.training"):
        monkeypatch.setattr(f"{module}.Settings", ExtendedSettings)
    shutil.copytree(FORMATS / "checkpoint-1", tmp_path, dirs_exist_ok=True)
    assert slatewise.train("lowrank?items=6", 1200, out=tmp_path).settings.new_option == 1


def test_schema_tables_list_every_attribute():
    for table in (value for value in vars(schema).values() if isinstance(value, schema.Table)):
        attributes = [attribute for attribute, _ in table.keys.values()]
        assert sorted(attributes) == sorted(table.constructor._fields)
    settings = [field.name for field in dataclasses.fields(slatewise.Settings)]
    assert sorted(schema.SETTINGS_ATTRIBUTES.values()) == sorted(settings)
    assert sorted(schema.SCHEDULE_ATTRIBUTES.values()) == sorted(Schedule._fields)


def test_deserialize_agent_missing_key_raises():
    content = container.decode_content(serialize(shop_agent()), "the model")
    for part in content:
        for key in list(part):
            value = part.pop(key)
            with pytest.raises(InputError, match=key):
                saving.deserialize_agent(container.encode_content(content))
            part[key] = value


def test_deserialize_agent_unknown_key_raises():
    content = container.decode_content(serialize(shop_agent()), "the model")
    content.arrays["parameters.extra"] = np.zeros(1)
    with pytest.raises(InputError, match=r"parameters\.extra"):
        saving.deserialize_agent(container.encode_content(content))


@pytest.mark.parametrize(
    ("module", "name", "value", "key"),
    [
        (network, "BENT", 16, "relu_unit_count"),
        (network, "REWARD", 1, "output_slots"),
        (header, "CHOICE_MODELS", header.CHOICE_MODELS[::-1], "choice_models"),
        (history, "RATES", history.RATES / 2, "history_decay_rates"),
        (scaling, "REACH", 5.0, "clip_limit"),
    ],
)
def test_load_after_a_constant_changed_raises(monkeypatch, module, name, value, key):
    files = serialize(shop_agent()), (FORMATS / "model-1" / saving.MODEL_FILE).read_bytes()
    monkeypatch.setattr(module, name, value)
    for data in files:
        with pytest.raises(InputError, match=key):
            saving.deserialize_agent(data)


@pytest.mark.parametrize("shared_items", [False, True])
@pytest.mark.parametrize(
    "round_trip",
    [
        lambda agent: saving.deserialize_agent(serialize(agent)),
        lambda agent: pickle.loads(pickle.dumps(agent)),
    ],
    ids=["file", "pickle"],
)
def test_round_trip_with_pending_outcomes_equals_no_round_trip(round_trip, shared_items):
    agent = copy.deepcopy(shop_agent())
    observe_steps(agent, range(30), shared_items)
    loaded = round_trip(agent)
    for each in (agent, loaded):
        observe_steps(each, range(30, 60), shared_items)
    assert serialize(loaded) == serialize(agent)


def test_refit_after_load_learns_the_pending_outcomes():
    agent = copy.deepcopy(shop_agent())
    observe_steps(agent, range(30), shared_items=False)
    loaded = saving.deserialize_agent(serialize(agent))
    loaded.refit()
    assert loaded.schedule.learned == loaded.memory.steps == agent.schedule.learned + 30


def test_save_without_memory_holds_no_user_data(tmp_path):
    fitted, observing = slatewise.load(FITTED_MODEL), slatewise.Agent(3, 3, 2)
    observe_steps(observing, range(3), shared_items=True)
    for agent, groups in ((observing, []), (fitted, ["parameters"])):
        agent.save(tmp_path, memory=False)
        assert container.read_content(tmp_path / saving.MODEL_FILE).header["array_groups"] == groups
    assert len(fitted.encoder.known) > len(slatewise.load(tmp_path).encoder.known) == 0
    data = saving.serialize_agent(fitted, replay_buffer=False, user_data=True)
    assert len(saving.deserialize_agent(data).encoder.known) == len(fitted.encoder.known)
