"""Agents and checkpoints, to and from the file format of `slatewise.persistence`."""

from pathlib import Path
from typing import Any, NamedTuple

from slatewise import inputs
from slatewise.agent import Agent
from slatewise.errors import InputError
from slatewise.files import replacing
from slatewise.learning.log_design import PlanningState
from slatewise.learning.pending import PendingOutcomes, PendingState
from slatewise.learning.policy import Policy
from slatewise.learning.recording import CollectorState
from slatewise.learning.schedule import Schedule
from slatewise.learning.settings import Settings
from slatewise.persistence import schema
from slatewise.persistence.container import (
    Arrays,
    FileContent,
    decode_content,
    encode_content,
    read_content,
)
from slatewise.persistence.header import (
    Header,
    StoredPlanning,
    StoredSchedule,
    StoredSettings,
    TrainingRun,
    decode_header,
    encode_header,
    get_architecture,
)

MODEL_FILE = "model.safetensors"
ENCODER_PREFIX = "encoder."


class Checkpoint(NamedTuple):
    agent: Agent
    run: TrainingRun
    collector: CollectorState


def save(agent: Agent, directory: str | Path, memory: bool = True) -> None:
    directory = inputs.validate_path("path", directory)
    if directory.is_file():
        raise InputError(f"{directory} is a file; a model is saved to a directory")
    data = serialize_agent(agent, replay_buffer=memory, user_data=memory)
    _write_atomically(directory / MODEL_FILE, data)


def load(path: str | Path) -> Agent:
    """The agent saved in a directory, or in the model file itself."""
    path = inputs.validate_path("the model", path)
    file = path if path.is_file() else path / MODEL_FILE
    if not file.is_file():
        raise InputError(f"there is no model at {path}: {file} does not exist")
    agent = _restore_agent(read_content(file), str(file))[0]
    if agent.served_time_span and not agent.served_time_span[0]:
        # The span is a guess of the migration, and no event can be later than the file.
        agent.served_time_span = 0.0, min(agent.served_time_span[1], file.stat().st_mtime)
    return agent


def serialize_agent(agent: Agent, *, replay_buffer: bool, user_data: bool) -> bytes:
    """The bytes of a model file.

    `replay_buffer` includes past steps and pending outcomes. `user_data` includes what the
    encoder holds about individual users, such as their click histories.
    """
    return encode_content(_describe_agent(agent, replay_buffer, user_data))


def deserialize_agent(data: bytes) -> Agent:
    """The agent in the bytes of a model file of any format. Raises `InputError` if damaged."""
    source = "the model"
    return _restore_agent(decode_content(bytes(data), source), source)[0]


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    agent, run, collector = checkpoint
    content = _describe_agent(agent, True, True, run=run, collector=collector)
    _write_atomically(path, encode_content(content))


def load_checkpoint(path: Path) -> Checkpoint:
    agent, run, collector = _restore_agent(read_content(path), str(path))
    if run is None or collector is None:
        raise InputError(f"{path} is a model, not a checkpoint")
    return Checkpoint(agent, run, collector)


def _write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as temporary_path:
        temporary_path.write_bytes(data)


def _describe_agent(
    agent: Agent,
    replay_buffer: bool,
    user_data: bool,
    run: TrainingRun | None = None,
    collector: CollectorState | None = None,
) -> FileContent:
    # A refit on another thread moves outcomes into the replay buffer, so wait for its end.
    with agent.pending.refit_lock:
        policy, schedule, pending = agent.policy, agent.schedule, agent.pending.get_state()
        groups: dict[str, Any] = {
            "parameters": policy.knowledge,
            "item_mean": agent.item_centre,
            "collector": collector,
        }
        if replay_buffer:
            groups["replay_buffer"] = agent.memory
            groups["pending"], groups["open_episode"] = pending.recorder, pending.open_episode
    groups = {key: value for key, value in groups.items() if value is not None}
    arrays: Arrays = {}
    for key, value in groups.items():
        arrays |= schema.flatten_value(key, schema.ARRAY_GROUPS[key], value)
    encoder_header = None
    if agent.encoder is not None:
        encoder = agent.encoder if user_data else agent.encoder.without_user_data()
        encoder_header, encoder_arrays = encoder.to_state()
        arrays |= {ENCODER_PREFIX + key: array for key, array in encoder_arrays.items()}
    header = Header(
        architecture=get_architecture(),
        user_width=agent.user_width,
        item_width=agent.item_width,
        k=agent.k,
        settings=StoredSettings(
            **schema.get_stored_fields(schema.SETTINGS_ATTRIBUTES, policy.settings)
        ),
        schedule=StoredSchedule(**schema.get_stored_fields(schema.SCHEDULE_ATTRIBUTES, schedule)),
        planning=agent.planning
        and StoredPlanning(
            weight=agent.planning.weight, evidence_step_count=agent.planning.evidence_step_count
        ),
        served_time_span=agent.served_time_span,
        observed_step_count=pending.observed_step_count,
        rng_state=dict(agent.rng.bit_generator.state),
        metadata=agent.notes,
        array_groups=sorted(groups),
        encoder=encoder_header,
        run=run,
    )
    return FileContent(encode_header(header), arrays)


def _restore_agent(
    content: FileContent, source: str
) -> tuple[Agent, TrainingRun | None, CollectorState | None]:
    header, arrays = decode_header(content.header, source), content.arrays
    settings = Settings(**schema.get_attributes(schema.SETTINGS_ATTRIBUTES, header.settings))
    agent = Agent(header.user_width, header.item_width, header.k, settings)
    try:
        groups = {
            key: schema.pop_value(key, schema.ARRAY_GROUPS[key], arrays)
            for key in header.array_groups
        }
        agent.rng.bit_generator.state = header.rng_state
        if header.encoder is not None:
            from slatewise.logs.encoder import Encoder

            agent.encoder = Encoder.from_state(header.encoder, _pop_encoder_arrays(arrays))
    except KeyError as error:
        raise InputError(f"{source} is damaged: it lacks the key {error}") from None
    if arrays:
        raise InputError(f"{source} is damaged: it has the unknown key {min(arrays)!r}")
    agent.policy = Policy(settings, groups.get("parameters"))
    agent.schedule = Schedule(**schema.get_attributes(schema.SCHEDULE_ATTRIBUTES, header.schedule))
    if stored := header.planning:
        agent.planning = PlanningState(stored.weight, stored.evidence_step_count)
    agent.notes, agent.served_time_span = header.metadata, header.served_time_span
    agent.item_centre, agent.memory = groups.get("item_mean"), groups.get("replay_buffer")
    agent.pending = PendingOutcomes(
        PendingState(header.observed_step_count, groups.get("pending"), groups.get("open_episode"))
    )
    return agent, header.run, groups.get("collector")


def _pop_encoder_arrays(arrays: Arrays) -> Arrays:
    keys = [key for key in arrays if key.startswith(ENCODER_PREFIX)]
    return {key.removeprefix(ENCODER_PREFIX): arrays.pop(key) for key in keys}
