"""Replay's bytes for each step, and the CPU time of a sample against that of whole sequences."""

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
from mava_like.compute.device_tables import make_table
from mava_like.compute.scan import Collector
from mava_like.envs.random_play import random_actions
from mava_like.experiment.plan import Plan
from mava_like.experiment.planning import make_plan
from mava_like.replay.rows import Block, RowSpec
from mava_like.replay.service import array_store, reverb_store
from mava_like.rollout.env_loop import EnvLoop
from mava_like.rollout.query import LONE, Decision, pack_context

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
    settings = {"launcher": "inline", "envs_per_executor": _ENVS, "system_config": config}
    return make_plan(mava_like.Experiment(system, env, **settings))


def _table(plan: Plan) -> Any:
    return plan.spec.learners[LONE].table


def _blocks(plan: Plan) -> Iterator[Block]:
    """What an executor writes, with random actions in place of the policy's."""
    spec, random, roster = (
        plan.spec.learners[LONE],
        np.random.default_rng(0),
        plan.spec.game.rosters[0],
    )
    extras, carry = spec.layout.record.zeros(_ENVS).extras, spec.layout.carry.zeros(_ENVS)
    with contextlib.closing(EnvLoop(plan.spec, _ENVS)) as loop:
        loop.reset(0, pack_context({}), roster)
        while True:
            for _ in range(plan.placement.feeding.block_length):
                actions = random_actions(spec.team.spec, loop.playing.seen.observation, random)
                loop.advance(
                    {LONE: Decision(actions, carry, extras, carry)}, {LONE: 0}, roster, True
                )
            yield loop.flush()[0][LONE]


def _cpu_seconds(*works: Callable[[], Any]) -> np.ndarray:
    """The medians of several turns each."""
    times = np.empty((_ROUNDS, len(works)))
    for turn, index in np.ndindex(times.shape):
        began = time.process_time()
        works[index]()
        times[turn, index] = time.process_time() - began
    return np.median(times, axis=0)


def _line(held: float, rows: RowSpec, seconds: np.ndarray) -> str:
    new = sum(x.nbytes for entry in rows.blank_entries() for x in entry)
    return (
        f"{held:,.0f} bytes a step, {held / new:.2f} times the {new:,} that are new; whole "
        f"sequences take {rows.item_bytes / rows.stride:,.0f}. A sample takes "
        f"{1000 * seconds[0]:.2f} ms, and {1000 * seconds[1]:.2f} ms from whole sequences."
    )


def _whole_count(plan: Plan) -> int:
    return min(_table(plan).capacity, 5 * 10**8 // _table(plan).rows.item_bytes)


def _on_the_host(make: Any, system: str, env: Any, steps: int, **settings: Any) -> str:
    plan = _plan(system, env, steps, **settings)
    table, stride = _table(plan), plan.spec.pace.stride
    with contextlib.closing(make(table, 0)) as store:
        blocks, readings = _blocks(plan), []
        # From a tenth full, when the passing buffers have their size, until the ring has gone round.
        for goal in (0.1, 1.3):
            while store.held.stop < goal * table.capacity:
                if len(sequences := store.write(next(blocks))):
                    store.insert(sequences, 1.0)
            readings.append((len(store.held) * stride, own_megabytes() * 1e6))
        grown_steps, grown_bytes = np.diff(readings, axis=0)[0]
        count, size, random = _whole_count(plan), table.sample_size, np.random.default_rng(0)
        whole = store.sample(count).columns

        def from_whole() -> list[np.ndarray]:
            places = random.integers(count, size=size)
            return [column.take(places, axis=0) for column in whole]

        seconds = _cpu_seconds(lambda: store.sample(size), from_whole)
    return _line(grown_bytes / grown_steps, table.rows, seconds)


def _on_the_device(steps: int) -> str:
    plan = _plan("madqn", Noise, steps)
    spec, length = plan.spec.learners[LONE], plan.placement.feeding.block_length
    collector, table = (
        Collector(plan.policy, plan.spec, _ENVS, length),
        make_table(spec, _ENVS, length),
    )
    params = plan.policy.params(jax.jit(plan.policy.init)(key := np.uint32([0, 1])))
    given = pack_context({}), plan.spec.game.rosters[0]

    def play(playing: Any, state: Any) -> Any:
        *playing, rows, _ = collector.block(*playing, params, *given)
        return playing, table.add(state, rows[LONE], collector.upcoming(*playing)[LONE])

    play = jax.jit(play, donate_argnums=1)
    playing, state = list(jax.jit(collector.start)(0, *given)), jax.jit(table.empty)()
    for _ in range(steps // (_ENVS * length)):
        playing, state = play(playing, state)
    whole = [x + 1 for x in spec.layout.sequences.zeros(_whole_count(plan), jnp)]
    places = np.random.default_rng(0).integers(len(whole[0]), size=_table(plan).sample_size)
    sample = jax.jit(lambda state: table.sample(state, key)[1])
    from_whole = jax.jit(lambda columns: [x[places] for x in columns])
    seconds = _cpu_seconds(
        lambda: jax.block_until_ready(sample(state)),
        lambda: jax.block_until_ready(from_whole(whole)),
    )
    return _line(sum(x.nbytes for x in jax.tree.leaves(state)) / steps, _table(plan).rows, seconds)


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
    "madqn": (_on_the_host, array_store, "madqn", _PONG, 30_000),
    "madqn_reverb": (_on_the_host, reverb_store, "madqn", _PONG, 30_000),
    "r2d2": (_on_the_host, array_store, "r2d2", _PONG, 30_000),
    "channels_last": (_on_the_host, array_store, "madqn", channels_last, 10_000),
    "cartpole": (_on_the_host, array_store, "madqn", "CartPole-v1", 1_000_000),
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
