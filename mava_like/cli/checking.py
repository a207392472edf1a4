"""The command `check`."""

import contextlib
import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from mava_like.batch import Image
from mava_like.cli import flags
from mava_like.envs.adapters import open_environment
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.check import Findings, examine
from mava_like.errors import UsageError, listing
from mava_like.experiment.searching import search_obstacle
from mava_like.host.console import printing_to
from mava_like.settings import setting
from mava_like.systems import BUILT_IN, build_system, find_system


@dataclasses.dataclass(frozen=True)
class _CheckFlags:
    """The environment to check."""

    env: str | None = setting(None, "As for `train`.")
    env_kwargs: dict[str, Any] = setting({}, "JSON, passed to the environment.")


def check(arguments: Sequence[str]) -> int:
    options = flags.read(_CheckFlags, arguments)
    with printing_to(sys.stderr):
        environment = open_environment(options.env, options.env_kwargs)
        findings = examine(environment)
    print(_describe(str(options.env), environment, findings))
    return 1 if findings.errors else 0


def _describe(name: str, environment: Adapter, findings: Findings) -> str:
    spec = environment.team.spec
    lines = [f"{name}: {environment.api}"]
    for agent, (group_name, index) in environment.team.slots.items():
        if index:
            continue
        group, spaces = spec.groups[group_name], environment.team.agent_spaces[agent]
        masked = ", with a mask" if findings.masked_agents.intersection(group.agents) else ""
        lines += [
            f"Agents with one network: {listing(group.agents)}",
            f"  Observation: {_short(spaces.observation)}; {_size(group.feature_size, group.images)}",
            f"  Action: {_short(spaces.action)}{masked}",
        ]
    if len(spec.agents) > 1 or spec.state_size:
        size = _size(spec.state_size, spec.state_images) if spec.state_size else "none"
        lines.append(f"Global state: {size}")
    if findings.returns:
        returns = zip(spec.agents, np.mean(findings.returns, axis=0), strict=True)
        lines += [
            f"Random play: {len(findings.returns)} episodes of about "
            f"{findings.steps / len(findings.returns):,.0f} steps, "
            f"{findings.steps / findings.seconds:,.0f} steps/s with these checks",
            "  Return: " + listing(f"{agent} {value:.3g}" for agent, value in returns),
        ]
    lines.append(f"Systems that fit: {', '.join(_fitting_systems(environment))}")
    problems = [f"Error: {text}" for text in findings.errors]
    problems += [f"Warning: {text}" for text in findings.warnings.values()]
    return "\n".join(lines + (problems or ["No problems found."]))


def _fitting_systems(environment: Adapter) -> list[str]:
    fitting = []
    for name in BUILT_IN:
        with contextlib.suppress(UsageError):
            system = build_system(find_system(name), {}, environment.team.spec)
            if not (system.searches and search_obstacle(environment)):
                fitting.append(name)
    return fitting


def _size(features: int, images: Sequence[Image]) -> str:
    among = "".join(f", among them an image of {image.shape}" for image in images)
    return f"{features:,} features{among}"


def _short(space: object) -> str:
    text = " ".join(str(space).split())
    return text if len(text) <= 160 else f"{text[:100]} ... {text[-50:]}"
