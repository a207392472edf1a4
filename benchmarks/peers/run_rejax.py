"""Rejax's PPO. The settings are the arguments of its `create`, and maybe a number of `seeds` to map."""

from typing import Any

import jax
import rejax
from common import SETTINGS, report


def main() -> None:
    key = jax.random.PRNGKey(SETTINGS.pop("seed"))
    seeds = SETTINGS.pop("seeds", None)
    algorithm = rejax.PPO.create(**SETTINGS)

    def report_steps(steps: Any) -> None:
        report(int(steps), int(steps) // algorithm.iteration_size, None)  # It tracks no returns.

    def instead_of_evaluating(_: Any, state: Any, key: jax.Array) -> None:
        jax.debug.callback(report_steps, state.global_step)

    if seeds:
        train = jax.vmap(algorithm.replace(eval_callback=lambda *_: None).train)
        jax.block_until_ready(jax.jit(train)(jax.random.split(key, seeds)))
    else:
        algorithm = algorithm.replace(eval_callback=instead_of_evaluating)
        jax.block_until_ready(jax.jit(algorithm.train)(key))


if __name__ == "__main__":
    main()
