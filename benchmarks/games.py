"""Trains the flag files for games, and prints the rows of docs/learning.md#games.

python benchmarks/games.py FOLDER [--only=REGEX] [--seeds=1,2,3]

It needs the extras [pgx] and [openspiel]. Runs that FOLDER already holds are used again.
"""

import argparse
import functools
import re
from pathlib import Path

import jax
import numpy as np
from pgx.connect_four import ConnectFour
from running import command

import mava_like
from mava_like.runs.folder import read_status

GAMES, FRESH_SEED = 2000, 10**6
_LINES = np.array(
    [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, [0, 4, 8], [2, 4, 6]]
)
_RANDOM = np.random.default_rng(0)


@functools.cache
def _values(board):
    """Of each move at tic-tac-toe, for the mover, whose marks are 1. Those of the other are -1."""
    values = {}
    for cell in (cell for cell, mark in enumerate(board) if not mark):
        after = np.array(board)
        after[cell] = 1
        has_won = (after[_LINES].sum(axis=1) == 3).any()
        values[cell] = 1 if has_won else -max(_values(tuple(-after)).values(), default=0)
    return values


def perfect(observation, info):
    """Picks at random among the best moves."""
    marks = np.reshape(observation, (9, 2)).astype(int)
    values = _values(tuple(marks[:, 0] - marks[:, 1]))
    return _RANDOM.choice([cell for cell, value in values.items() if value == max(values.values())])


def trained(name, folder, seeds):
    """Returns a run for each seed, and the mean of their minutes."""
    study = folder / name
    own = f"--study_dir={study}", f"--seeds={seeds}", "--eval_interval=1e8", "--launcher=inline"
    command("sweep", f"--flagfile=tuned:{name}", *own)
    runs = sorted(path.parent for path in study.glob("*/metrics.jsonl"))
    print(
        f"{name}: {np.mean([read_status(run)['seconds'] for run in runs]) / 60:.1f} minutes a run"
    )
    return runs


def tic_tac_toe(train):
    for run in train("alphazero-tic_tac_toe"):
        policy = mava_like.load_policy(run, opponents=f"{__file__}:perfect")
        yield f"{np.mean(np.less(policy.evaluate(GAMES, FRESH_SEED).returns, 0)):.1%} lost"


class RandomOpenings(ConnectFour):
    """Four random moves begin each game. Two strong players would repeat a few games of their own."""

    def init(self, key):
        state = super().init(key)
        for column in jax.random.randint(jax.random.fold_in(key, 1), (4,), 0, 7):
            state = self.step(state, column)
        return state


def connect_four(train):
    env = f"{__file__}:RandomOpenings"
    for ours, rival in zip(train("alphazero-connect_four"), train("ppo-connect_four"), strict=True):
        shares = []
        for simulations in 0, 16, 64:
            changes = {"env": env, "opponents": str(rival), "num_simulations": simulations}
            returns = (
                mava_like.load_policy(ours, **changes).evaluate(GAMES // 10, FRESH_SEED).returns
            )
            shares.append(f"{np.mean(np.greater(returns, 0)):.1%} with {simulations}")
        print(shares, flush=True)
        yield f"Won {', '.join(shares)}"


def poker(game, train):
    for run in train(f"ppo-{game}"):
        yield f"{mava_like.load_policy(run).exploitability():.4f}"


ROWS = {"tic_tac_toe": tic_tac_toe, "connect_four": connect_four}
ROWS |= {game: functools.partial(poker, game) for game in ("kuhn_poker", "leduc_poker")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("--only", default="")
    parser.add_argument("--seeds", default="1,2,3", help="Seed 0 is kept for tuning.")
    options = parser.parse_args()
    train = functools.partial(trained, folder=options.folder, seeds=options.seeds)
    for name in (name for name in ROWS if re.search(options.only, name)):
        print(f"| {name} | {'; '.join(ROWS[name](train))} |", flush=True)


if __name__ == "__main__":
    main()
