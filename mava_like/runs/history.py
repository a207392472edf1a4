"""Which settings made which steps of a run.

config.json has the settings in force at its top level. `given` has those that the user chose, and
`changes` lists each change with the counts from which it held.
"""

from collections.abc import Mapping
from typing import Any

from mava_like.runs.sources import versions_in

Config = dict[str, Any]

# What config.json holds besides the settings.
BOOKKEEPING = (
    *("format_version", "versions", "given", "changes", "sources"),
    *("conventions", "codes", "zero_sum", "evaluated_with_aids"),
)
TEAM_KEYS = "agents", "system", "config", "policy", "encoder", "state_encoder"
_COUNTS = "executor_steps", "trainer_steps"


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


def changes_with(
    saved: Config, now: Config, counts: Mapping[str, float], taken_from: str | None = None
) -> list[Config]:
    """Returns the list of changes for a launch that goes on from `counts` with the config `now`."""
    before, changes = settings_before(saved, counts)
    if (changed := differences(before, settings_in(now))) or taken_from:
        change: Config = {**{name: counts[name] for name in _COUNTS}, "settings": changed}
        changes.append(change | ({"taken_from": taken_from} if taken_from else {}))
    return changes
