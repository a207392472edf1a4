"""What an export is checked with: random observations, and the policy as it acts in a batch."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from mava_like.batch import Nest
from mava_like.compute.acting import blank_carry, decide
from mava_like.envs.spaces import map_space
from mava_like.errors import UsageError
from mava_like.policies.saved import Policy
from mava_like.rollout.query import Query, pack_context

CHECKED_ENVS, CHECKED_STEPS = 32, 4
MAX_DIFFERING = 0.02  # Rounding can tip a choice between two actions of nearly equal value.


def check_acts_alone_as_in_a_batch(policy: Policy) -> None:
    """An export sees one environment at a time, while training and evaluation saw batches."""
    team, random = policy.environment.team, np.random.default_rng(0)
    act = jax.jit(functools.partial(decide, policy.system, True))
    carry, context = blank_carry(policy.system, CHECKED_ENVS), pack_context(policy.counts)

    def run(rows: Nest, envs: Any) -> Any:
        memory, observation, first = jax.tree.map(lambda x: x[envs], rows)
        query = Query(memory, observation, first, np.zeros(2, np.uint32), context)
        with jax.default_matmul_precision("highest"):  # A GPU's default varies with the batch.
            return jax.device_get(act(policy.params, query))

    differing, envs = [], np.arange(CHECKED_ENVS)
    for step in range(CHECKED_STEPS):
        observed = team.blank(CHECKED_ENVS, with_state=False)
        for env in envs:
            drawn = list(random_observations(team.agent_spaces, random).items())
            for agent, raw in [drawn[env % len(drawn)]] if team.spec.turn_based else drawn:
                team.write(observed, slice(env, env + 1), agent, raw, None)
        rows = carry, observed.observation, np.full(CHECKED_ENVS, step == 0)
        for env in envs:
            # It comes first in its batch, where a policy that samples draws what it does alone.
            alone, among = (run(rows, each).actions for each in ([env], np.roll(envs, -env)))
            pairs = zip(jax.tree.leaves(alone), jax.tree.leaves(among), strict=True)
            differing.append(any(rows_differ(one, many[:1], many)[0] for one, many in pairs))
        carry = run(rows, envs).next_carry
    if (share := np.mean(differing)) > MAX_DIFFERING:
        raise UsageError(
            f"The policy was not exported: on {share:.0%} of random observations, its action alone "
            "differs from its action in a batch, so the file would not score what the run did. Its "
            "encoder or network mixes the rows of a batch, as batch norm does."
        )


def rows_differ(found: np.ndarray, expected: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Says for each row whether it differs by more than rounding, at the scale of `typical`."""
    scale = 1 + np.abs(typical[np.isfinite(typical)]).max(initial=0) * (found.dtype.kind == "f")
    is_close = np.isclose(found, expected, rtol=0, atol=1e-3 * scale, equal_nan=True)
    return ~is_close.all(axis=tuple(range(1, is_close.ndim)))


def random_observations(agent_spaces: Mapping[Any, Any], random: np.random.Generator) -> Nest:
    """Returns a raw observation for each agent."""

    def sample(space: Any) -> Any:
        space.seed(int(random.integers(2**30)))
        drawn = space.sample()
        if not isinstance(space, spaces.Box):
            return drawn
        # Wide bounds usually stand for none, and a policy has never met such values.
        small = np.clip(random.normal(size=space.shape), space.low, space.high)
        return np.where(abs(drawn.astype(float)) > 1e3, small, drawn).astype(space.dtype)

    return {agent: map_space(sample, each.observation) for agent, each in agent_spaces.items()}
