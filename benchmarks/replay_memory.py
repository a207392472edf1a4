"""Replay's bytes for each step, and the CPU time of a sample against that of whole items."""

import concurrent.futures
import contextlib
import dataclasses
import gc
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from absl import app, flags
from running import megabytes, own_megabytes, training

import mava_like
from mava_like.compute.device_tables import block_length, make_table
from mava_like.compute.scan import Collector
from mava_like.envs.random_play import random_actions
from mava_like.experiment.plan import Plan, make_plan
from mava_like.replay.array_store import ArrayStore
from mava_like.replay.service import reverb_store
from mava_like.replay.table import Block
from mava_like.rollout.env_loop import EnvLoop
from mava_like.rollout.query import Decision, pack_context

_CASES = flags.DEFINE_list("cases", None, "Some of the cases' names, and `run`. By default, all.")
_LAUNCHER = flags.DEFINE_string("launcher", "auto", "For the training run.")

_PONG, _ENVS, _ROUNDS = "ALE/Pong-v5", 8, 7


class Noise:
    """In gymnax's form: four frames of Atari's size, in episodes of 800 steps."""

    default_params = SimpleNamespace()

    def observation_space(self, params: Any) -> Any:
        return SimpleNamespace(low=0, high=255, shape=(4, 84, 84), dtype=np.uint8)

    def action_space(self, params: Any) -> Any:
        return SimpleNamespace(n=6)

    def reset_env(self, key: Any, params: Any) -> Any:
        stack = jnp.zeros((4, 84, 84), jnp.uint8)
        return stack, (stack, 0)

    def step_env(self, key: Any, state: Any, action: Any, params: Any) -> Any:
        stack = jnp.concatenate([state[0][1:], jax.random.bits(key, (1, 84, 84), jnp.uint8)])
        return stack, (stack, state[1] + 1), 0.0, state[1] + 1 >= 800, {}


def channels_last() -> Any:
    import ale_py
    import gymnasium
    from gymnasium import wrappers

    gymnasium.register_envs(ale_py)
    frames = wrappers.TransformObservation(
        gymnasium.make(_PONG, obs_type="grayscale"),
        lambda screen: screen[26:194:2, 38:122, None],
        gymnasium.spaces.Box(0, 255, (84, 84, 1), np.uint8),
    )
    return wrappers.FrameStackObservation(frames, 4)


def _plan(system: str, env: Any, steps: int, **settings: Any) -> Plan:
    config = {"replay_size": steps, "updates_per_call": 1, **settings}
    return make_plan(mava_like.Experiment(system, env, launcher="inline", system_config=config))


def _blocks(plan: Plan) -> Iterator[Block]:
    """What an executor writes, with random actions in place of the policy's."""
    spec, random = plan.rollouts, np.random.default_rng(0)
    extras, carry = spec.layout.record.zeros(_ENVS).extras, spec.layout.carry.zeros(_ENVS)
    with contextlib.closing(EnvLoop(spec, _ENVS)) as loop:
        loop.reset(0)
        while True:
            for _ in range(spec.block_length(_ENVS)):
                observation = loop.query(pack_context({})).observation
                actions = random_actions(spec.environment.team.spec, observation, random)
                loop.advance(Decision(actions, extras=extras, carry=carry, next_carry=carry), 0)
            if len((block := loop.flush()[0][""]).items):
                yield block


def _cpu_seconds(*works: Callable[[], Any]) -> np.ndarray:
    """The medians of several turns each."""
    times = np.empty((_ROUNDS, len(works)))
    for turn, index in np.ndindex(times.shape):
        began = time.process_time()
        works[index]()
        times[turn, index] = time.process_time() - began
    return np.median(times, axis=0)


def _line(held: float, new: int, whole: float, seconds: np.ndarray) -> str:
    return (
        f"{held:,.0f} bytes a step, {held / new:.2f} times the {new:,} that are new; whole items "
        f"take {whole:,.0f}. A batch takes {1000 * seconds[0]:.2f} ms, and {1000 * seconds[1]:.2f} ms "
        "from whole items."
    )


def _on_the_host(make: Any, system: str, env: Any, steps: int, **settings: Any) -> str:
    plan = _plan(system, env, steps, **settings)
    table, stride = plan.table, plan.system.data.stride
    assert table.windows
    with contextlib.closing(make(table, 0)) as store:
        blocks, inserted, readings = _blocks(plan), 0, []
        # From a tenth full, when the passing buffers have their size, until the ring has gone round.
        for goal in (0.1, 1.3):
            while inserted < goal * table.capacity:
                items, streams = next(blocks)
                store.insert(items, np.ones(len(items)), streams)
                inserted += len(items)
            readings.append((min(inserted, table.capacity) * stride, own_megabytes() * 1e6))
        grown_steps, grown_bytes = np.diff(readings, axis=0)[0]
        count = min(table.capacity, 5 * 10**8 // table.item_bytes)
        whole = ArrayStore(dataclasses.replace(table, windows=None, capacity=count, min_size=1), 0)
        whole.insert(store.sample(count).items, np.ones(count), np.zeros(count, int))
        size = table.sample_size
        seconds = _cpu_seconds(lambda: store.sample(size), lambda: whole.sample(size))
    held = grown_bytes / grown_steps
    return _line(held, table.windows.step_bytes, table.item_bytes / stride, seconds)


def _on_the_device(steps: int) -> str:
    plan = _plan("madqn", Noise, steps)
    large = plan.rollouts
    small = dataclasses.replace(
        large, table=dataclasses.replace(large.table, windows=None), stacks=()
    )
    collector = Collector(plan.system, large, _ENVS, block_length(large, _ENVS))
    params = plan.system.policy(jax.jit(plan.system.init)(np.zeros(2, np.uint32)))
    playing = jax.jit(collector.start)(np.uint32(0))
    _, rows, upcoming, _ = jax.jit(collector.block)(playing, params, pack_context({}), 0)
    sizes, works = [], []
    for table in (make_table(large, _ENVS), make_table(small, _ENVS)):
        state, add = table.empty(), jax.jit(table.add, donate_argnums=0)
        for _ in range(steps // rows.record.valid.size):
            state = add(state, rows, upcoming)
        sample = jax.jit(lambda state, key, table=table: table.sample(state, key)[1])
        sizes.append(sum(leaf.nbytes for leaf in jax.tree.leaves(state)) / steps)
        works.append(lambda s=sample, x=state: jax.block_until_ready(s(x, np.uint32([0, 1]))))
    assert large.table.windows
    return _line(sizes[0], large.table.windows.step_bytes, sizes[1], _cpu_seconds(*works))


def _saving_on_the_device() -> str:
    """A run with the default replay saves it, and another restores it."""
    config = {
        "hidden_sizes": [4],
        "updates_per_call": 1,
        "batch_size": 8,
        "samples_per_insert": 0.1,
    }
    settings = {"encoder": "none", "system_config": config, "launcher": "inline"}
    settings |= {"eval_episodes": 1, "eval_episode_steps": 10, "keep_checkpoints": 1}
    with tempfile.TemporaryDirectory() as folder:
        experiment = mava_like.Experiment(
            "madqn", Noise, run_dir=folder, checkpoint_replay=True, **settings
        )
        table, before = make_plan(experiment).replay_bytes, own_megabytes()
        for steps in (2000, 4000):
            mava_like.train(dataclasses.replace(experiment, max_steps=steps))
            gc.collect()
    return (
        f"with a table of {table / 1e6:,.0f} MB, the process peaked at {_peak_megabytes():,.0f} MB, "
        f"from {before:,.0f} MB before the run."
    )


def _peak_megabytes(pid: int | str = "self") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024e-6


def _training_run() -> str:
    """`madqn` on Pong with its default replay, and so few updates that replay fills quickly."""
    settings = "--samples_per_insert=0.01", "--updates_per_call=1", "--eval_episode_steps=50"
    others = f"--launcher={_LAUNCHER.value}", "--num_executors=1", "--max_steps=1e9"
    settings += "--checkpoint_replay", "--checkpoint_seconds=20", "--keep_checkpoints=1"
    with training("--system=madqn", f"--env={_PONG}", *settings, *others) as run:
        readings = []
        for goal in (10_000, 50_000):
            run.wait_for(lambda x, goal=goal: x["counts"].get("executor_steps", 0) > goal)
            status = run.status()
            pids = {node["name"]: node["pid"] for node in status["nodes"]}
            readings.append((status["counts"]["executor_steps"], own_megabytes(pids["replay"])))
        steps, grown = np.diff(readings, axis=0)[0]
        now = megabytes(run.process)
        saving = sum(
            _peak_megabytes(pid) - psutil.Process(pid).memory_info().rss / 1e6
            for pid in (pids["replay"], pids["checkpointer"])
        )
    full = now + (200_000 - readings[-1][0]) * grown / steps
    return (
        f"the replay node grew by {1e6 * grown / steps:,.0f} bytes a step. The run had {now:,.0f} MB "
        f"at {readings[-1][0]:,} steps, so it needs {full:,.0f} MB with a full replay. "
        f"While they saved it, replay and the checkpointer had up to {saving:,.0f} MB more."
    )


_STORES: dict[str, tuple[Any, ...]] = {
    "madqn": (_on_the_host, ArrayStore, "madqn", _PONG, 30_000),
    "madqn_reverb": (_on_the_host, reverb_store, "madqn", _PONG, 30_000),
    "r2d2": (_on_the_host, ArrayStore, "r2d2", _PONG, 30_000),
    "channels_last": (_on_the_host, ArrayStore, "madqn", channels_last, 10_000),
    "cartpole": (_on_the_host, ArrayStore, "madqn", "CartPole-v1", 500_000),
    "device": (_on_the_device, 20_000),
    "device_checkpoint": (_saving_on_the_device,),
}


def main(_: Sequence[str]) -> None:
    for name in _CASES.value or [*_STORES, "run"]:
        # A process for each, so that none finds memory that another has freed.
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            line = _training_run() if name == "run" else pool.submit(*_STORES[name]).result()
        print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    app.run(main)
