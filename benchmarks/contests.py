"""Trains teams on simple_tag and a pool of past selves on Connect Four, and checks what they learned.

Each seed runs under the next of --launchers. Connect Four needs the extra [pgx].
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import mava_like
from mava_like.runs.metrics import read_records

_SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "A run for each.")
_LAUNCHERS = flags.DEFINE_list("launchers", ["inline", "launchpad", "ray"], "Taken in turn.")
_ONLY = flags.DEFINE_list(
    "only", ["scripted", "learning", "pool", "untuned", "speed"], "The contests to run."
)
_SCRIPTED_STEPS = flags.DEFINE_integer(
    "scripted_steps", 200_000, "On simple_tag, against the script."
)
_TAG_STEPS = flags.DEFINE_integer("tag_steps", 60_000, "On simple_tag, with two learning teams.")
_POOL_STEPS = flags.DEFINE_integer("pool_steps", 1_500_000, "Moves of Connect Four.")

_TAG, _EPISODES, _GAMES = "mpe2.simple_tag_v3", 200, 1000
_HUNTERS_CONFIG = {"discount": 0.95, "entropy_cost": 0.003}
_HUNTERS = {"agents": "adversary_*", "system": "mappo", "config": _HUNTERS_CONFIG}
_PREY = {"agents": "agent_*", "system": "madqn", "config": {"discount": 0.99}}
_MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])


def flee(observation: np.ndarray, info: Any) -> int:
    """Runs from the hunters, the nearest most, and stays inside the field."""
    position, hunters = observation[2:4], observation[8:14].reshape(3, 2)
    away = -np.sum(hunters / (1e-3 + np.sum(hunters**2, axis=1, keepdims=True)), axis=0)
    inwards = -30 * np.sign(position) * np.maximum(np.abs(position) - 0.7, 0)
    return int(np.argmax(_MOVES @ (away + inwards)))


def _score(run_dir: str, team: str, checkpoint: str = "latest", **against: str) -> float:
    policy = mava_like.load_policy(run_dir, checkpoint, team=team, against=against)
    return policy.evaluate(_EPISODES).mean_return


def _scripted(**settings: Any) -> tuple[str, bool]:
    # Catches are rare, so the hunters must explore for long, and only then settle.
    patient = {"learning_rate": "linear:1.5e-3:0", "entropy_cost": "linear:0.03:0.01"}
    hunters = _HUNTERS | {"config": _HUNTERS_CONFIG | patient}
    teams = {"hunters": hunters, "prey": {"agents": "agent_*", "policy": f"{__file__}:flee"}}
    mava_like.train(
        mava_like.Experiment(env=_TAG, teams=teams, max_steps=_SCRIPTED_STEPS.value, **settings)
    )
    learned, random = _score(settings["run_dir"], "hunters") / 10, _random_catches() / 10
    return (
        f"{learned:.2f} catches an episode, and random hunters {random:.2f}",
        learned >= 3 * random,
    )


def _random_catches() -> float:
    """A catch pays each hunter 10."""
    from mpe2 import simple_tag_v3

    env, chance, total = simple_tag_v3.parallel_env(), np.random.default_rng(0), 0.0
    for episode in range(_EPISODES):
        observations, _ = env.reset(seed=episode)
        while env.agents:
            actions = {agent: chance.integers(5) for agent in env.agents}
            observations, rewards, *_ = env.step(
                actions | {"agent_0": flee(observations["agent_0"], {})}
            )
            total += rewards["adversary_0"]
    return total / _EPISODES


def _learning(**settings: Any) -> tuple[str, bool]:
    """Each team's first and final policy meet the same rival: the other team's first."""
    teams, steps = {"hunters": _HUNTERS, "prey": _PREY}, _TAG_STEPS.value
    mava_like.train(
        mava_like.Experiment(
            env=_TAG, teams=teams, max_steps=steps, snapshot_interval=steps // 10, **settings
        )
    )
    run_dir, first, scores = settings["run_dir"], f"step-{steps // 10}", {}
    at_first = mava_like.load_policy(run_dir, first).evaluate(_EPISODES).metrics
    for team, other in (("hunters", "prey"), ("prey", "hunters")):
        scores[team] = (
            at_first[f"team/{team}"],
            _score(run_dir, team, **{other: f"{run_dir}:{first}"}),
        )
    text = ", ".join(
        f"{team} from {before:.1f} to {after:.1f}" for team, (before, after) in scores.items()
    )
    return text, all(after > before for before, after in scores.values())


def _pool(**settings: Any) -> tuple[str, bool]:
    steps, run_dir = _POOL_STEPS.value, settings["run_dir"]
    settings |= {"opponents": "latest:0.1,past:0.5,random:0.4", "snapshot_interval": steps // 10}
    config = {
        "batch_size": 4096,
        "rollout_length": 16,
        "minibatch_size": 512,
        "hidden_sizes": (128,),
        "shared_torso": True,
        "learning_rate": "linear:3e-3:0",
        "entropy_cost": "linear:0.05:0.02",
        "discount": 0.9,
        "num_epochs": 4,
        "activation": "relu",
    }
    mava_like.train(
        mava_like.Experiment(
            "ppo",
            "pgx/connect_four",
            system_config=config,
            encoder="cnn",
            max_steps=steps,
            **settings,
        )
    )
    players = ["random", *(f"{run_dir}:step-{steps * tenths // 10}" for tenths in (1, 4, 10))]
    result = mava_like.tournament(players, episodes=_GAMES)
    against_random, against_early = result.win_rate[-1][:2]
    text = f"{against_random:.1%} against random, {against_early:.1%} against its first tenth, "
    text += "ratings " + ", ".join(f"{rating:.0f}" for rating in result.rating)
    return text, against_random >= 0.98 and against_early >= 0.8 and result.rating == sorted(
        result.rating
    )


def _untuned(**settings: Any) -> tuple[str, bool]:
    settings |= {"opponents": "latest:0.3,past:0.5,random:0.2", "max_steps": 400_000}
    mava_like.train(mava_like.Experiment("ppo", "pgx/tic_tac_toe", num_executors=0, **settings))
    won = np.mean(
        np.greater(mava_like.load_policy(settings["run_dir"]).evaluate(_GAMES).returns, 0)
    )
    return f"{won:.1%} of games of tic-tac-toe won against random", won >= 0.85


def _speed(run_dir: str, **settings: Any) -> tuple[str, bool]:
    """Compares the rates from when the pool is full. It needs an idle machine."""
    rates = []
    for opponents in None, "latest:0.3,past:0.7":
        own = {"opponents": opponents, "pool_size": 20, "run_dir": f"{run_dir}/{len(rates)}"}
        mava_like.train(
            mava_like.Experiment("ppo", "pgx/connect_four", max_steps=600_000, **own, **settings)
        )
        records = (x for x in read_records(Path(own["run_dir"])) if x["source"] == "executor")
        first, *_, last = (x for x in records if x["executor_steps"] > 100_000)
        steps, seconds = (last[name] - first[name] for name in ("executor_steps", "seconds"))
        rates.append(steps / seconds)
    text = f"{rates[1]:,.0f} steps/s with a pool of 20, and {rates[0]:,.0f} in plain self-play"
    return text, rates[1] >= 0.8 * rates[0]


_CONTESTS: dict[str, Callable[..., tuple[str, bool]]] = {
    "scripted": _scripted,
    "learning": _learning,
    "pool": _pool,
    "untuned": _untuned,
    "speed": _speed,
}


def main(_: Sequence[str]) -> None:
    marks = []
    for name in _ONLY.value:
        for index, seed in enumerate(map(int, _SEEDS.value)):
            launcher = _LAUNCHERS.value[index % len(_LAUNCHERS.value)]
            with tempfile.TemporaryDirectory() as run_dir:
                text, is_met = _CONTESTS[name](
                    seed=seed, launcher=launcher, run_dir=run_dir, eval_interval=10**9
                )
            print(
                f"{name}, seed {seed}, {launcher}: {text}{'' if is_met else ': MISSED'}", flush=True
            )
            marks.append(is_met)
    sys.exit(0 if all(marks) else 1)


if __name__ == "__main__":
    app.run(main)
