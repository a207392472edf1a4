"""Finds the files, suites and weights behind an experiment's settings."""

import dataclasses
import functools
import importlib.metadata
import sys
from collections.abc import Collection, Mapping
from typing import Any

from mava_like.datasets.reading import Dataset
from mava_like.envs import names
from mava_like.errors import UsageError, blaming
from mava_like.experiment.config import Experiment
from mava_like.host import references
from mava_like.host.user_code import UserCode
from mava_like.policies import fixed
from mava_like.policies.weights import find_checkpoint
from mava_like.runs.checkpoints import POLICY
from mava_like.runs.folder import saved_settings
from mava_like.runs.saved_policy import SavedPolicy
from mava_like.runs.sources import RECORDED, Source, kind_of, parts_of

# An environment's file imports these as tools. Any other package may hold the task itself.
_TOOLS = {"mava_like", "numpy", "scipy", "jax", "jaxlib", "chex", "flax", "haiku", "optax", "tree"}
_TOOLS |= {"absl", "matplotlib", "pandas", "typing_extensions"}
_SUITE_MODULES = {"ale": "ale_py"}  # The other suites are imported by their prefix in `--env`.

Versions = Mapping[tuple[str, str], str]  # As `runs.sources.versions_by_name` gives them.


@dataclasses.dataclass(frozen=True)
class PinnedExperiment(Experiment):
    """A sweep's run, which must not start if its sources are not those that the sweep saw."""

    versions: Any = None


def find_sources(
    experiment: Experiment, as_imported: bool = False, skipped: Collection[str] = ()
) -> dict[str, Source]:
    """Returns the source of each part that has one. `as_imported` is that of `UserCode`."""
    listed = [{"policy": each.policy} for each in fixed.parse_opponents(experiment.opponents)]
    objects = {
        "env": [*experiment.env_kwargs.values(), *experiment.eval_env_kwargs.values()],
        "system": experiment.system_config.values(),
    }
    sources = {}
    for part, named in parts_of(vars(experiment) | {"opponents": listed}).items():
        if part in skipped:
            continue
        code, weights = UserCode(as_imported), None
        if part in RECORDED:
            with blaming(f"--{part}"):
                weights = Dataset.open(named).digest
        elif part == "init_from" or (kind_of(part) == "policy" and fixed.is_saved_run(named)):
            with blaming(f"--{part.partition('.')[0]}"):
                weights = _add_saved(code, SavedPolicy.of(named), acts=part != "init_from")
        elif part == "env" and isinstance(named, str) and not references.names_a_file(named):
            _add_named_environment(code, named, experiment.env_kwargs)
        else:
            _add(code, named)
        for each in filter(callable, objects.get(part, ())):
            code.add_object(each)
        packages = code.packages if part == "env" or not code.files else set()
        source = Source(code.files, _versions(packages - _TOOLS), weights)
        if source.as_json():
            sources[part] = source
    return sources


def require_same(before: Versions, now: Versions, advice: str) -> None:
    changed = [
        f"{name} was version {before[kind, name]} and is now {version}"
        for (kind, name), version in now.items()
        if before.get((kind, name), version) != version
    ]
    if changed:
        raise UsageError(
            f"The code or weights behind the study's runs have changed: {'; '.join(changed)}. {advice}"
        )


def _add(code: UserCode, named: Any) -> None:
    if hasattr(named, "entry_point"):  # An entry of Gymnasium's or PettingZoo's registry.
        _add(code, named.entry_point or named.vector_entry_point)
    elif not isinstance(named, str):
        code.add_object(named)
    elif ":" in named:
        location, _, name = references.absolute(named).rpartition(":")
        code.add(location, name)


def _add_named_environment(code: UserCode, name: str, kwargs: Mapping[str, Any]) -> None:
    """It is a suite's task, a registered id or a module."""
    pending: list[Any] = [names.factory(name, kwargs)]
    _add(code, name)
    if "." in name and ":" not in name:
        code.add(name)
    for each in pending:
        if isinstance(each, functools.partial):
            pending += [each.func, *each.args]
        elif hasattr(each, "entry_point") or callable(each):
            _add(code, each)
    if "/" in name and "mava_like" in code.packages:
        prefix = name.partition("/")[0].lower()
        code.add(_SUITE_MODULES.get(prefix, prefix))


def _add_saved(code: UserCode, policy: SavedPolicy, acts: bool) -> str:
    """Returns the checksum of its weights. A policy that acts also runs its own system's code."""
    for part, named in parts_of(saved_settings(policy.run, {})).items():
        if acts and kind_of(part) in ("system", "encoder", "state_encoder"):
            _add(code, named)
    return find_checkpoint(policy.run, policy.checkpoint).checksums[POLICY]


def _versions(modules: Collection[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for module in sorted(set(modules) - sys.stdlib_module_names):
        try:
            found[module] = importlib.metadata.version(module)
        except importlib.metadata.PackageNotFoundError:  # It is installed under another name.
            found |= {x: importlib.metadata.version(x) for x in _distributions().get(module, ())}
    return found


_distributions = functools.cache(importlib.metadata.packages_distributions)
