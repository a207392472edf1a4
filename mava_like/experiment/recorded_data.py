"""Checks `--dataset` and `--demonstrations`, and fits each learner's tables to them."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import jax
import tree

from mava_like.batch import TeamSpec
from mava_like.datasets.reading import Dataset
from mava_like.datasets.rows import RecordedRows
from mava_like.envs.team import Team
from mava_like.errors import UsageError, blaming
from mava_like.experiment.config import Experiment
from mava_like.host import machine
from mava_like.learning.off_policy import ReplayConfig
from mava_like.policies.assembly import PolicySettings
from mava_like.replay.table import TABLE_KINDS
from mava_like.rollout.spec import LearnerSpec
from mava_like.runs.folder import saved_settings
from mava_like.runs.saved_policy import SavedPolicy
from mava_like.runs.sources import RECORDED
from mava_like.system import System

_MEMORY_SHARE = 0.125  # For one table. While it is filled, the host has a copy too.
_OFFLINE = (
    "bc, implicit_q, maddpg --cloning_cost=0.4, or madqn, vdn or qmix with --conservative_cost=1"
)
# These concern only the environments that training steps, and a dataset has none.
_OF_PLAY = "num_executors", "opponents", "env_schedule", "reward_from_info"


def check_flags(given: Experiment) -> None:
    if given.demonstrations and given.reward_from_info:
        raise UsageError(
            "--reward_from_info cannot shape the rewards of --demonstrations. Leave one out."
        )
    if not given.dataset:
        return
    if given.max_steps:
        raise UsageError(
            "--max_steps: with --dataset the run steps no environment. Give --max_updates."
        )
    unused = [name for name in _OF_PLAY if getattr(given, name)]
    unused += ["inference"] * (given.inference != "local")
    unused += ["replay_shards"] * (given.replay_shards > 1)
    for name in unused:
        raise UsageError(
            f"--{name} would have no effect, since --dataset is all that the run learns from."
        )
    if given.env is None:
        with blaming("--dataset"):
            metadata = Dataset.open(given.dataset).metadata
        raise UsageError(
            f"--dataset needs --env, in which the policy is evaluated.{_hint(metadata)}"
        )


def _hint(metadata: Mapping[str, Any]) -> str:
    try:
        return (
            f" The dataset names {metadata.get('env') or json.loads(metadata['env_spec'])['id']!r}."
        )
    except (KeyError, TypeError, ValueError):
        return ""


def check_system(system: System, given: Experiment) -> None:
    flag = "dataset" if given.dataset else "demonstrations" if given.demonstrations else None
    name = type(system).__name__.lower()
    if flag and TABLE_KINDS[system.data.kind].on_policy:
        advice = _OFFLINE if given.dataset else "one with replay, such as madqn, r2d2, qmix or sac"
        raise UsageError(f"--{flag}: {name} learns only from its own newest play. Use {advice}.")
    if system.needs_dataset and not given.dataset:
        raise UsageError(f"--system: {name} only copies recorded actions, so it needs --dataset.")


def suited_defaults(given: Experiment, learner: str, spec: TeamSpec) -> dict[str, Any]:
    """Replay gets room for the whole dataset, or for as much as the trainer's memory allows."""
    suited = {}
    if given.dataset:
        groups = spec.groups.values()
        floats = spec.state_size + sum(
            g.size * (g.feature_size + 2 * g.action_size + 8) for g in groups
        )
        with blaming("--dataset"):
            steps = min(Dataset.open(given.dataset).num_steps, _memory(given) // (4 * floats))
        suited = {"replay_size": max(steps, ReplayConfig.min_replay_size), "twin_critics": True}
    if given.init_from:  # A run that learned from a dataset has networks that a new run would lack.
        with blaming("--init_from"), contextlib.suppress(KeyError):
            source = PolicySettings.learners(
                saved_settings(SavedPolicy.of(given.init_from).run, {})
            )
            suited["twin_critics"] = source[learner]["config"]["twin_critics"]
    return suited


def fitted(
    given: Experiment, everyone: Team, spec: LearnerSpec
) -> tuple[LearnerSpec, dict[str, RecordedRows]]:
    """Reads the data whole. Returns the learner's spec for it, and its rows by flag."""
    found = {}
    for flag in (flag for flag in RECORDED if getattr(given, flag)):
        with blaming(f"--{flag}"):
            if any(x.size for x in tree.flatten(spec.layout.record.zeros(1).extras)):
                raise UsageError(
                    "The system learns from extras of its own `act`, which no dataset has."
                )
            found[flag] = RecordedRows.checked(Dataset.open(getattr(given, flag)), everyone, spec)
    if "dataset" in found:
        # A sequence ends with each episode, so with a stride they are more than steps over the stride.
        room = (
            spec.data.capacity
            + (spec.data.stride > 1) * len(found["dataset"].sizes) * spec.streams_per_env
        )
        found["dataset"] = found["dataset"].within(room * spec.streams_per_env)
        spec = dataclasses.replace(spec, dataset=found["dataset"].recorded)
    if "demonstrations" in found:
        spec = _with_demonstrations(spec, found["demonstrations"], given)
    if found and (needed := spec.recorded_bytes) > 3 * _memory(given):
        advice = (
            "Lower --replay_size, and the dataset is streamed." if given.dataset else "Give fewer."
        )
        raise UsageError(
            f"The recorded steps would take {needed / 1e9:,.1f} GB of memory. {advice}"
        )
    return spec, found


def _with_demonstrations(spec: LearnerSpec, rows: RecordedRows, given: Experiment) -> LearnerSpec:
    """Replay gives fewer sequences to each batch, and the updates for each step stay as many."""
    size, share = spec.data.batch_size, given.demonstration_share
    shown = round(share * size)
    if not 0 < shown < size or shown % given.trainer_devices:
        raise UsageError(
            f"--demonstration_share={share:g} of a batch of {size} is {shown} sequences. That must be "
            f"from 1 to {size - 1}, and a multiple of --trainer_devices."
        )
    ratio = spec.table.samples_per_insert
    table = dataclasses.replace(
        spec.table,
        sample_size=(size - shown) * spec.data.updates_per_call,
        samples_per_insert=ratio and ratio * (size - shown) / size,
    )
    return dataclasses.replace(spec, table=table, demonstrations=rows.recorded)


def _memory(given: Experiment) -> int:
    memory = machine.memory_bytes()
    if given.trainer_device != "cpu" and jax.default_backend() != "cpu":
        memory = min(memory, 3 * jax.devices()[0].memory_stats()["bytes_limit"] // 2)
    return int(_MEMORY_SHARE * memory)
