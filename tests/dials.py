"""A user's own system and environment in JAX, whose every number can be worked out."""

import dataclasses

import jax
import jax.numpy as jnp
from jax_toys import Walk

from mava_like import Action, DataSpec, System, setting


class PaidByAction(Walk):
    """Pays the action, at each of its 7 steps."""

    def __init__(self):
        super().__init__(tagged=True, continuous=True, max_steps_in_episode=7)

    def step_env(self, key, state, action, params):
        observation, state, _, done, info = super().step_env(key, state, action, params)
        return observation, state, action[0], done, info


class Dial(System):
    """Each update turns its dial by `rate`, and its action is the dial. Above 1, `rate` gives NaN."""

    @dataclasses.dataclass(frozen=True)
    class Config:
        rate: float = setting(0.001, "")
        start: float = setting(0.0, "")
        branch: float = setting(0.0, "Python's `if` reads it, so it cannot be traced.")
        width: int = setting(1, "", fixed=True)
        kind: str = setting("queue", "")

    def __init__(self, config, spec):
        super().__init__(config, spec)
        ratio = None if config.kind == "queue" else 0.25
        self.data = DataSpec(config.kind, 4, 6, capacity=64, samples_per_insert=ratio, num_envs=4)

    def init(self, key):
        return {"dial": jnp.float32(self.config.start), "own": jax.random.uniform(key)}

    def policy(self, state):
        return state["dial"]

    def act(self, params, carry, observation, key, context):
        shape = observation["agent"].present.shape
        action = Action(jnp.zeros((*shape, 0), int), jnp.full((*shape, 1), params))
        return {"agent": action}, carry, ()

    def update(self, state, batch, key, context):
        rate = jnp.where(self.config.rate > 1, jnp.nan, self.config.rate)
        state = state | {"dial": state["dial"] + (-rate if self.config.branch else rate)}
        seen = batch.observation["agent"].features.sum() + jax.random.uniform(key)
        return state, state | {"seen": seen}, None
