"""alphazero's self-play beside a bare loop of mctx and Pgx with the same network. Neither learns.

python benchmarks/bare_search.py [--game=connect_four] [--rounds=3]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import mctx
import pgx
from pgx.experimental import auto_reset

import mava_like
from mava_like.experiment.planning import make_plan
from mava_like.runs.metrics import read_records

ENVS, BLOCK, STEPS = 128, 8, 30_000


def bare_loop(game, system):
    """Returns a function that plays about `STEPS` moves, and returns the moves a second."""
    env, (name,) = pgx.make(game), system.spec.groups

    def judge(params, state):
        features = state.observation.reshape(ENVS, -1).astype(float)
        return system._judge(params, name, features, state.legal_action_mask)[:2]

    def expand(params, key, action, before):
        state = jax.vmap(env.step)(before, action)
        logits, value = judge(params, state)
        reward = state.rewards[jnp.arange(ENVS), before.current_player]
        discount = -1.0 * ~state.terminated
        fields = {"reward": reward, "discount": discount, "prior_logits": logits, "value": value}
        return mctx.RecurrentFnOutput(**fields), state

    @jax.jit
    def play(params, state, key):
        def move(state, key):
            logits, value = judge(params, state)
            root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=state)
            found = mctx.gumbel_muzero_policy(
                params, key, root, expand, system.config.num_simulations, ~state.legal_action_mask
            )
            step = jax.vmap(auto_reset(env.step, env.init))
            following = step(state, found.action, jax.random.split(key, ENVS))
            return following, (state.observation, found.action_weights, following.rewards)

        return jax.lax.scan(move, state, jax.random.split(key, BLOCK))

    def rate():
        key, calls = jax.random.PRNGKey(0), STEPS // (ENVS * BLOCK)
        params, state = (
            system.policy(system.init(key)),
            jax.vmap(env.init)(jax.random.split(key, ENVS)),
        )
        jax.block_until_ready(play(params, state, key))
        began = time.monotonic()
        for own in jax.random.split(key, calls):
            state, _ = jax.block_until_ready(play(params, state, own))
        return calls * ENVS * BLOCK / (time.monotonic() - began)

    return rate


def our_rate(experiment):
    with tempfile.TemporaryDirectory() as folder:
        mava_like.train(mava_like.Experiment(**experiment, run_dir=folder))
        first, *_, last = (x for x in read_records(Path(folder)) if x["source"] == "executor")
    return (last["executor_steps"] - first["executor_steps"]) / (last["seconds"] - first["seconds"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="connect_four")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    experiment = {"system": "alphazero", "env": f"pgx/{options.game}", "launcher": "inline"}
    experiment |= {"envs_per_executor": ENVS, "max_steps": STEPS, "eval_interval": 10**9}
    experiment["system_config"] = {"min_replay_size": 50_000}  # So that no update is ever due.
    (system,) = make_plan(mava_like.Experiment(**experiment)).policy.systems.values()
    bare = bare_loop(options.game, system)
    rates = [(our_rate(experiment), bare()) for _ in range(options.rounds)]
    ours, theirs = map(statistics.median, zip(*rates, strict=True))
    print(f"{ours:,.0f} moves/s, and {theirs:,.0f} in the bare loop: {ours / theirs:.0%}. {rates}")


if __name__ == "__main__":
    main()
