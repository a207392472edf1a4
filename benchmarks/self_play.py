"""Trains `ppo` on tic-tac-toe by self-play, and plays it against a random player from both seats."""

import collections
import sys
import tempfile
from collections.abc import Sequence

import numpy as np
from absl import app, flags
from pettingzoo.classic import tictactoe_v3

import mava_like

_SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "A run for each.")
_STEPS = flags.DEFINE_integer("max_steps", 300_000, "Moves to train on.")
_GAMES = 2000


def _outcomes(policy: mava_like.Policy) -> collections.Counter[float]:
    env, random, outcomes = (
        tictactoe_v3.env(),
        np.random.default_rng(0),
        collections.Counter[float](),
    )
    for game in range(_GAMES):
        env.reset()
        policy.reset()
        ours = env.possible_agents[game % 2]
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            if terminated or truncated:
                outcomes.update([reward] if agent == ours else [])
                env.step(None)
            elif agent == ours:
                env.step(policy.act({agent: observation})[agent])
            else:
                env.step(random.choice(np.flatnonzero(observation["action_mask"])))
    return outcomes


def main(_: Sequence[str]) -> None:
    losses = []
    for seed in _SEEDS.value:
        with tempfile.TemporaryDirectory() as run_dir:
            game = "pettingzoo.classic.tictactoe_v3"
            settings = {"seed": int(seed), "max_steps": _STEPS.value, "run_dir": run_dir}
            mava_like.train(mava_like.Experiment("ppo", game, launcher="inline", **settings))
            outcomes = _outcomes(mava_like.load_policy(run_dir))
        won, drawn, lost = (outcomes[reward] / _GAMES for reward in (1, 0, -1))
        print(f"seed {seed}: won {won:.1%}, drew {drawn:.1%}, lost {lost:.1%}", flush=True)
        losses.append(lost)
    sys.exit(0 if max(losses) < 0.05 else 1)


if __name__ == "__main__":
    app.run(main)
