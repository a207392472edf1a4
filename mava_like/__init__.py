"""Distributed reinforcement learning for one agent or many, as a graph of processes."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mava_like.batch import Action as Action
    from mava_like.cli.main import run_script as run_script
    from mava_like.config import Experiment as Experiment
    from mava_like.errors import CallError as CallError
    from mava_like.errors import NodeError as NodeError
    from mava_like.errors import UsageError as UsageError
    from mava_like.experiment import build_program as build_program
    from mava_like.experiment import train as train
    from mava_like.graph.context import sleep as sleep
    from mava_like.graph.context import stop_program as stop_program
    from mava_like.graph.handle import with_deadline as with_deadline
    from mava_like.graph.program import DONE as DONE
    from mava_like.graph.program import Program as Program
    from mava_like.graph.status import LaunchResult as LaunchResult
    from mava_like.launchers import launch as launch
    from mava_like.launchers.launchpad import to_launchpad as to_launchpad
    from mava_like.nodes.counter import Counter as Counter
    from mava_like.nodes.variables import VariableClient as VariableClient
    from mava_like.nodes.variables import VariableSource as VariableSource
    from mava_like.policy import Policy as Policy
    from mava_like.policy import load_policy as load_policy
    from mava_like.settings import setting as setting
    from mava_like.system import DataSpec as DataSpec
    from mava_like.system import System as System

__version__ = "0.1.0"

# Imported on first use, so that a light node's process loads neither JAX nor Gymnasium.
_HOMES = {
    "Experiment": "config",
    "train": "experiment",
    "build_program": "experiment",
    "load_policy": "policy",
    "Policy": "policy",
    "Program": "graph.program",
    "DONE": "graph.program",
    "LaunchResult": "graph.status",
    "launch": "launchers",
    "to_launchpad": "launchers.launchpad",
    "sleep": "graph.context",
    "stop_program": "graph.context",
    "with_deadline": "graph.handle",
    "VariableSource": "nodes.variables",
    "VariableClient": "nodes.variables",
    "Counter": "nodes.counter",
    "System": "system",
    "DataSpec": "system",
    "Action": "batch",
    "setting": "settings",
    "run_script": "cli.main",
    "UsageError": "errors",
    "NodeError": "errors",
    "CallError": "errors",
}

# `to_launchpad` is left out, because `import *` must work where Launchpad is not installed.
__all__ = sorted(set(_HOMES) - {"to_launchpad"})


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mava_like' has no attribute '{name}'")
    return getattr(importlib.import_module(f"mava_like.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
