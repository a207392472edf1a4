"""Decides how an experiment goes on from what its run folder holds, or refuses it."""

import dataclasses
import logging
from typing import Any

from mava_like.compute.learner import from_named_arrays
from mava_like.envs import names
from mava_like.envs.infos import parse_info_keys
from mava_like.errors import UsageError
from mava_like.experiment.config import DERIVED, Experiment
from mava_like.experiment.plan import Plan, as_saved
from mava_like.graph.status import LaunchResult, NodeStatus
from mava_like.nodes.checkpointer import best_result
from mava_like.nodes.counter import reached_limit
from mava_like.policies.fixed import parse_opponents
from mava_like.rollout.game import LATEST, PAST
from mava_like.rollout.query import LONE
from mava_like.runs import history, sources
from mava_like.runs.checkpoints import STATE, TAKEN_FROM, CheckpointFolder
from mava_like.runs.folder import read_config, read_status
from mava_like.runs.ranking import Ranking

_LOG = logging.getLogger(__name__)

# With another value of one of these, a return means something else.
_EVALUATION = "env_kwargs", "eval_env_kwargs", "eval_episodes", "eval_episode_steps", "eval_mode"
_OF_SYSTEM = "system_config."


@dataclasses.dataclass(frozen=True)
class Start:
    """Where a launch begins."""

    config: dict[str, Any]  # For config.json.
    counts: dict[str, float]  # Those of the checkpoint; none for a new run.
    best_starts_anew: bool = False
    finished: LaunchResult | None = None  # The run's outcome, if it has nothing left to do.
    taken_from: str | None = None  # The member of a population whose state the checkpoint holds.


def find_start(plan: Plan) -> Start:
    saved = read_config(plan.run_dir)
    config = plan.saved_settings()
    config["given"] = _given(plan, config, saved)
    if saved is None:
        return Start(config, {})
    if "init_from" in saved["sources"] and config["init_from"]:
        config["sources"].setdefault("init_from", saved["sources"]["init_from"])
    changes = _changes(saved, config)
    folder = CheckpointFolder(plan.run_dir / "checkpoints")
    if (checkpoint := folder.latest()) is None:
        _LOG.warning("%s has no checkpoint, so its run starts again from zero.", plan.run_dir)
        is_same = not changes and saved["conventions"] == config["conventions"]
        return Start(config, {}, best_starts_anew=not is_same)
    _check_fixed(plan, changes)
    if bool(saved["dataset"]) != bool(config["dataset"]):
        raise UsageError(
            "A run learns either from --dataset or from its own play. To go from one to the other, "
            f"start a new run with --init_from={plan.run_dir}."
        )
    try:
        from_named_arrays(plan.state_shapes, checkpoint.read(STATE))
    except UsageError as error:
        suspects = [
            text for n, text in changes.items() if n.startswith(("env_kwargs", _OF_SYSTEM, "teams"))
        ]
        cause = "; ".join(suspects) or "The code of the system or the environment has changed"
        raise UsageError(f"{cause}. That does not fit the checkpoint. {error}") from None
    counts = checkpoint.info["counts"]
    is_other_evaluation = _evaluation(saved, config) != _evaluation(config, saved)
    if saved.get("evaluated_with_aids"):
        is_other_evaluation |= names.has_training_aids(saved["env_kwargs"])
    best = folder.best()
    is_same_target = not is_other_evaluation and "stop_at_return" not in changes
    finished = _outcome(plan, counts, best.info if best else None, is_same_target)
    if finished and (unused := [text for n, text in changes.items() if n not in DERIVED]):
        _LOG.warning(
            "The run takes no more steps, so it keeps its settings: %s.", "; ".join(unused)
        )
    if best and is_other_evaluation and not finished:
        _LOG.info("Earlier scores no longer compare, so the best is kept as a former best.")
    return Start(config, counts, is_other_evaluation, finished, checkpoint.info.get(TAKEN_FROM))


def _evaluation(config: dict[str, Any], other: dict[str, Any]) -> list[Any]:
    """All that gives a score its meaning, in a form to compare with that of the `other` config."""
    parts, ranking = _identities(config, other), Ranking(config["best_by"])
    for unrelated in "init_from", *sources.RECORDED:
        parts.pop(unrelated, None)
    listed = parse_opponents(config["opponents"])
    opponents = {f"win_rate/{x.label}": parts.pop(f"opponents.{i}") for i, x in enumerate(listed)}
    # Shares matter only in training. A fixed opponent's label changes if its run is renamed.
    fixed = {field: each for field, each in opponents.items() if each[0] not in (LATEST, PAST)}
    key = [x for x in parse_info_keys(config["log_info"]) if ranking.field == f"info/{x.name}"]
    return [
        *(config[name] for name in _EVALUATION),
        parts,
        bool(listed),
        config["evaluated_against"],
        set(fixed.values()),
        (fixed.get(ranking.field, ranking.field), ranking.merit(1), key),
    ]


def _identities(config: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """Where either config is older than versions, the parts can be told only by their names."""
    versions = sources.versions_in(config) if other["sources"] else {}
    parts = sources.parts_of(config).items()
    return {part: sources.identity(named, versions.get(part)) for part, named in parts}


def _given(plan: Plan, config: dict[str, Any], saved: dict[str, Any] | None) -> dict[str, Any]:
    """A resumed run's settings come back as if the user had given them. The folder knows better."""
    values, defaults = as_saved(plan.given), as_saved(Experiment())
    given = {name: value for name, value in values.items() if value != defaults[name]}
    if saved and "eval_mode" not in saved["given"] and saved["eval_mode"] == config["eval_mode"]:
        given.pop("eval_mode", None)
    earlier = saved["given"].get("system_config", {}) if saved else {}
    in_force = saved["system_config"] if saved else {}
    system_config = {
        name: value
        for name, value in config["system_config"].items()
        if name in values["system_config"]
        and (name in earlier or name not in in_force or in_force[name] != value)
    }
    return given | {"system": config["system"], "system_config": system_config}


def _check_fixed(plan: Plan, changes: dict[str, str]) -> None:
    owners, fixed = {"": plan.experiment}, ["teams"]
    for team in plan.experiment.teams:
        fixed += [f"teams.{team}.{key}" for key in ("agents", "system", "encoder", "state_encoder")]
    for name, system in plan.policy.systems.items():
        owners[_OF_SYSTEM if name == LONE else f"teams.{name}.config."] = system.config
    for prefix, owner in owners.items():
        fixed += [prefix + x.name for x in dataclasses.fields(owner) if x.metadata.get("fixed")]
    for text in filter(None, map(changes.get, fixed)):
        raise UsageError(
            f"{text}, which cannot change in a run. Leave it as it was, or use another --run_dir."
        )


def _outcome(
    plan: Plan, counts: dict[str, float], best: dict[str, Any] | None, is_same_target: bool
) -> LaunchResult | None:
    status, target = read_status(plan.run_dir), plan.experiment.stop_at_return
    reason, ranking = reached_limit(counts, plan.limits), plan.ranking
    if is_same_target and best:
        reason = ranking.reached(ranking.score_of(best), target) or reason
    if not reason or status.get("state") != "finished":
        return None
    nodes = {node["name"]: NodeStatus(node["name"], None, None, 0, {}) for node in status["nodes"]}
    nodes["counter"] = NodeStatus("counter", None, None, 0, {"counts": status["counts"]})
    results = {"checkpointer": best_result(best)} if best else {}
    return LaunchResult("finished", reason, plan.experiment.launcher, 0.0, nodes, results)


def _changes(saved: dict[str, Any], config: dict[str, Any]) -> dict[str, str]:
    """Describes each setting that differs. A file that has only moved makes no difference."""
    before, now = _identities(saved, config), _identities(config, saved)
    changes = {}
    for name, change in history.differences(*map(history.settings_in, (saved, config))).items():
        if name in before and name in now:
            last_names = {sources.identity(value, None) for value in change.values()}
            if before[name] == now[name] or len(last_names) == 1:
                continue
        subject = f"--{name.removeprefix(_OF_SYSTEM)}"
        if name.startswith("sources."):
            subject = f"The version of --{name.removeprefix('sources.')}"
        changes[name] = f"{subject} was {change['from']} and is now {change['to']}"
    return changes
