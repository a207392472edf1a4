"""A scan of a system's own `act` and `update` with an environment in JAX, and nothing else.

It keeps no records, counts or checkpoints, so it is the most that the compiled loop could reach.
It takes `train`'s flags, for an on-policy system with one rollout of each environment in a batch.
"""

import dataclasses
import json
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mava_like import settings
from mava_like.batch import Batch
from mava_like.cli.experiment_flags import read_experiment
from mava_like.compute.acting import blank_carry, decide
from mava_like.compute.compilation import compiled
from mava_like.compute.context import unpack_context
from mava_like.experiment.planning import make_plan
from mava_like.rollout.query import Query, pack_context

_UPDATES_PER_CALL = 16


@dataclasses.dataclass(frozen=True)
class _Flags:
    """How long to measure."""

    seconds: float = settings.setting(10.0, "Without the compilation.", above=0)


def main() -> None:
    experiment, (given,) = read_experiment(sys.argv[1:], more=[_Flags])
    plan = make_plan(dataclasses.replace(experiment, launcher="inline"))
    (system,), context = plan.policy.systems.values(), pack_context({})
    count = system.data.batch_size
    environment: Any = plan.spec.game.environment
    envs = environment.traced(count, system.data.uses_state)

    def iterate(now: Any, _: None) -> Any:
        state, *playing = now

        def act(playing: Any, _: None) -> Any:
            env_state, observed, first, carry, key = playing
            query = Query(carry, observed.observation, first, key.at[1].add(1), context)
            decision = decide(system, False, system.policy(state), query)
            env_state, step = envs.step(env_state, decision.actions)
            row = observed, decision.actions, step[2:5], decision.extras, step.valid, decision.carry
            return (env_state, step.observed, step.first, decision.next_carry, query.key_data), row

        playing, rows = jax.lax.scan(act, tuple(playing), None, system.data.length)
        observed, action, outcome, extras, valid, carry = jax.tree.map(
            lambda x: x.swapaxes(0, 1), rows
        )
        observed = jax.tree.map(
            lambda x, y: jnp.concatenate([x, y[:, None]], 1), observed, playing[1]
        )
        rest = (
            valid,
            jnp.zeros(valid.shape, int),
            jax.tree.map(lambda x: x[:, 0], carry),
            jnp.ones(count),
        )
        batch = Batch(*observed, action, *outcome, {}, extras, *rest)
        state, _, _ = system.update(state, batch, playing[4], unpack_context(context, False))
        return (state, *playing), valid.sum()

    def start(key: Any) -> Any:
        return (
            system.init(key),
            *envs.reset(0),
            jnp.ones(count, bool),
            blank_carry(system, count),
            key,
        )

    run = compiled(lambda now: jax.lax.scan(iterate, now, None, _UPDATES_PER_CALL))
    now = jax.device_get(compiled(start, "once")(np.zeros(2, np.uint32)))
    now, _ = jax.block_until_ready(run(now))
    steps, began = 0, time.monotonic()
    while time.monotonic() - began < settings.build(_Flags, given).seconds:
        now, valid = run(now)
        steps += int(np.asarray(valid).sum())
    print(json.dumps({"steps_per_second": steps / (time.monotonic() - began)}))


if __name__ == "__main__":
    main()
