"""How each system's cost grows from 10 agents to 100, which share weights and have no global state.

A step's time is the processor time of acting for it and of its share of the updates, at the system's
default settings. Memory is what XLA needs for an update, with its batch and the weights.
"""

import functools
import json
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from absl import app, flags
from gymnasium import spaces
from pettingzoo import ParallelEnv

from mava_like import Experiment
from mava_like.compute.acting import blank_carry, decide
from mava_like.compute.compilation import compiled
from mava_like.compute.learner import Learner
from mava_like.experiment.planning import make_plan
from mava_like.rollout.query import Query, pack_context
from mava_like.systems import BUILT_IN

_ONLY = flags.DEFINE_string("only", "", "Measures the systems that match this regular expression.")
_AGENTS = flags.DEFINE_list("agents", ["10", "100"], "The two sizes of the team.")
_CONFIG = flags.DEFINE_string("config", "{}", "Settings in place of the defaults, as JSON.")

_FEATURES, _STEPS = 32, 25
_CONTINUOUS = "sac", "masac", "flashsac", "dmpo"
_LEFT_OUT = "bc", "implicit_q", "alphazero"  # These need a dataset, or have one mover at a time.


class Crowd(ParallelEnv):
    """Agents that see noise, and cost almost nothing to step."""

    metadata = {"name": "crowd"}  # noqa: RUF012

    def __init__(self, num_agents: int, continuous: bool = False) -> None:
        self.possible_agents = [f"agent_{index}" for index in range(num_agents)]
        self._observations = spaces.Box(0, 1, (_FEATURES,))
        self._actions = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(5)
        self._random = np.random.default_rng(0)

    def observation_space(self, agent: str) -> Any:
        return self._observations

    def action_space(self, agent: str) -> Any:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents, self._steps = list(self.possible_agents), 0
        return self._observe(), self._for_all({})

    def step(self, actions: Any) -> Any:
        self._steps += 1
        is_over = self._steps == _STEPS
        self.agents = [] if is_over else self.agents
        return self._observe(), *map(self._for_all, (1.0, False, is_over, {}))

    def _observe(self) -> dict[str, np.ndarray]:
        noise = self._random.random((self.max_num_agents, _FEATURES), np.float32)
        return dict(zip(self.possible_agents, noise, strict=True))

    def _for_all(self, value: Any) -> dict[str, Any]:
        return dict.fromkeys(self.possible_agents, value)


class Cost(NamedTuple):
    microseconds: float  # For one step.
    kiloflops: float  # Likewise. XLA counts the body of a loop once.
    megabytes: float
    compile_seconds: float


def _seconds(call: Callable[[], Any]) -> float:
    """The least of as many calls as fit in a second."""
    times: list[float] = []
    while sum(times) < 1:
        began = time.process_time()
        jax.block_until_ready(call())
        times.append(time.process_time() - began)
    return min(times)


def _measure(name: str, agents: int) -> Cost:
    kwargs = {"num_agents": agents, "continuous": name in _CONTINUOUS}
    plan = make_plan(Experiment(name, Crowd, kwargs, json.loads(_CONFIG.value), launcher="inline"))
    (system,), (spec,) = plan.policy.systems.values(), plan.spec.learners.values()
    data, context = system.data, pack_context({})
    learner = Learner(system, 0)
    learner.initialize()
    layout, shape = spec.layout, (data.updates_per_call, data.batch_size)
    blank = layout.unpack(
        np.zeros((*shape, layout.item_bytes), np.uint8), np.ones(shape, np.float32)
    )
    batches = learner.stage(jax.tree.map(np.ones_like, blank))
    observed = spec.team.blank(data.num_envs, False).observation
    carry, first = blank_carry(system, data.num_envs), np.ones(data.num_envs, bool)
    query = Query(carry, observed, first, np.zeros(2, np.uint32), context)
    update = compiled(learner.run_updates)
    act = compiled(functools.partial(decide, system, False), "act")
    learning, acting = (
        (learner.state, batches, learner.seed, context, None),
        (learner.policy(), query),
    )
    began = time.process_time()
    programs = update.prepare(*learning), act.prepare(*acting)
    compile_seconds = time.process_time() - began
    sequences = data.batch_size * data.updates_per_call
    steps = sequences * (
        data.stride / data.samples_per_insert if data.samples_per_insert else data.length
    )
    seconds = _seconds(lambda: update(*learning)) / steps
    seconds += _seconds(lambda: act(*acting)) / data.num_envs
    operations = np.divide([x.cost_analysis()["flops"] for x in programs], [steps, data.num_envs])
    memory = programs[0].memory_analysis()
    held = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    return Cost(seconds * 1e6, operations.sum() / 1e3, held / 1e6, compile_seconds)


def main(_: Sequence[str]) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    print("| System | Time for a step, µs | Operations, thousands | Memory, MB | Compilation, s |")
    print("|---" * 5 + "|")
    for name in (x for x in BUILT_IN if x not in _LEFT_OUT and re.search(_ONLY.value, x)):
        few, many = (_measure(name, int(agents)) for agents in _AGENTS.value)
        cells = (f"{a:,.0f} to {b:,.0f} ({b / a:.1f}x)" for a, b in zip(few, many, strict=True))
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    app.run(main)
