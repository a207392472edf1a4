"""Distributed reinforcement learning for one agent or many, as a graph of processes."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that a light node's process loads neither JAX nor Gymnasium.
_HOMES = {
    "Experiment": "config",
    "train": "experiment",
    "build_program": "experiment",
    "load_policy": "policy",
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
