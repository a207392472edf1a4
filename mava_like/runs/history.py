"""Which settings made which steps of a run.

config.json has the settings in force at its top level. `given` has those that the user chose, and
`changes` lists each change with the counts from which it held.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from mava_like.host import references
from mava_like.runs.saved_policy import SavedPolicy
from mava_like.runs.sources import versions_in

Config = dict[str, Any]

# What config.json holds besides the settings.
BOOKKEEPING = (
    *("format_version", "first_format", "versions", "given", "changes", "sources"),
    *("codes", "zero_sum"),
)
# The settings that a folder may be older than, with the values that it ran under.
LATER_SETTINGS: Config = {
    **dict.fromkeys(("encoder", "state_encoder"), "auto"),
    **dict.fromkeys(("init_from", "snapshot_interval", "trainer_threads")),
    "eval_episode_steps": 30_000,
    "inference": "local",
    "sinks": [],
    "env_schedule": {},
    "log_info": [],
    "best_by": "mean_return",
    "eval_env_kwargs": {},
    "eval_mode": "greedy",
    "teams": {},
    "opponents": None,
    "pool_size": 16,
    "replay_shards": 1,
}
TEAM_KEYS = "agents", "system", "config", "policy", "encoder", "state_encoder"
# Before format 4, opponents were one text, in which each had an absolute name and a share.
_JOINED_OPPONENT = re.compile(r"(.+?):(\d[\d.]*(?:e[+-]\d+)?)(?:,(?=[/<]|[\w.]+:)|$)", re.DOTALL)
_COUNTS = "executor_steps", "trainer_steps"
# The environments over all executors, as systems of format 1 had them. Most had 8.
_FORMAT_1_ENVS = dict.fromkeys(("madqn", "vdn", "qmix", "r2d2"), 24)
_FORMAT_1_ENVS |= {"dial": 96, "maddpg": 16, "mad4pg": 16}


def settings_in(config: Config) -> Config:
    """Returns the settings in force, named as `system_config.NAME`, `teams.TEAM.agents`, `sources.env`."""
    own = {k: v for k, v in config.items() if k not in (*BOOKKEEPING, "system_config")}
    own["teams"] = sorted(config["teams"])
    for team, entries in config["teams"].items():
        own |= {f"teams.{team}.{key}": entries.get(key) for key in TEAM_KEYS if key != "config"}
        own |= {f"teams.{team}.config.{name}": v for name, v in entries.get("config", {}).items()}
    own |= {f"sources.{part}": version for part, version in versions_in(config).items()}
    return own | {f"system_config.{name}": v for name, v in config["system_config"].items()}


def settings_before(config: Config, counts: Mapping[str, float]) -> tuple[Config, list[Config]]:
    """Returns the settings that made the last steps before `counts`, and the changes up to then.

    A later change belongs to a launch that left no checkpoint, so none of its steps remain.
    """
    values, kept = settings_in(config), list(config["changes"])
    while kept and all(kept[-1][name] >= counts[name] for name in _COUNTS):
        values |= {name: change["from"] for name, change in kept.pop()["settings"].items()}
    return values, kept


def differences(before: Config, now: Config) -> dict[str, Config]:
    names = (name for name in now if name in before and before[name] != now[name])
    return {name: {"from": before[name], "to": now[name]} for name in names}


def changes_with(saved: Config, now: Config, counts: Mapping[str, float]) -> list[Config]:
    """Returns the list of changes for a launch that goes on from `counts` with the config `now`."""
    before, changes = settings_before(saved, counts)
    if changed := differences(before, settings_in(now)):
        changes.append({**{name: counts[name] for name in _COUNTS}, "settings": changed})
    return changes


def with_structures(settings: Config) -> Config:
    """Before format 4, opponents and saved policies were joined into text. Also takes a study's."""
    changed = dict(settings)
    if isinstance(opponents := settings.get("opponents"), str):
        changed["opponents"] = [
            {"policy": _policy_structure(policy), "share": float(share)}
            for policy, share in _JOINED_OPPONENT.findall(opponents)
        ]
    if isinstance(settings.get("init_from"), str):
        changed["init_from"] = SavedPolicy.of(settings["init_from"]).as_json()
    if settings.get("teams"):
        changed["teams"] = {
            name: team | {"policy": _policy_structure(team["policy"])} if "policy" in team else team
            for name, team in settings["teams"].items()
        }
    if "given" in settings:
        changed["given"] = with_structures(settings["given"])
    return changed


def _policy_structure(policy: Any) -> Any:
    is_run = isinstance(policy, str) and policy.startswith("/")
    is_run = is_run and not references.names_a_file(policy)
    return SavedPolicy.of(policy).as_json() if is_run else policy


def from_format_1(config: Config) -> Config:
    """Format 1 kept only the settings in force. One that equals what was derived counts as derived."""
    system_config, executors = config["system_config"], config.get("num_executors") or 1
    total_envs = _FORMAT_1_ENVS.get(str(config.get("system")), 8)
    if config.get("system") in ("ppo", "mappo", "appo"):
        total_envs = system_config["batch_size"] // system_config["rollout_length"]
    derived = {"envs_per_executor": math.ceil(total_envs / executors)}
    if not any(config.get(name) for name in ("max_seconds", "stop_at_return", "limits")):
        derived["max_steps"] = 1_000_000
    own = {name: value for name, value in config.items() if name not in BOOKKEEPING}
    given = {name: v for name, v in own.items() if name not in derived or derived[name] != v}
    return config | {"first_format": 1, "given": given, "changes": []}
