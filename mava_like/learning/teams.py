"""Arrays of a team: joining groups, identifying agents, and averaging over those who count."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array, Batch, GroupSpec, Observation, TeamSpec
from mava_like.errors import UsageError
from mava_like.learning.wide_inputs import agent_ids, side_by_side


def join(by_group: Mapping[str, Array]) -> Array:
    """Joins `[..., N]` arrays along the agents, in the order of `TeamSpec.agents`."""
    return jnp.concatenate([by_group[name] for name in sorted(by_group)], axis=-1)


def split(spec: TeamSpec, joined: Array, axis: int = -1) -> dict[str, Array]:
    """Undoes `join`."""
    ends = np.cumsum([group.size for group in spec.groups.values()])
    return dict(zip(spec.groups, jnp.split(joined, ends[:-1], axis), strict=True))


def flatten_agents(by_group: Mapping[str, Array]) -> Array:
    """Lays `[..., N, D]` arrays side by side, as one vector for the team."""
    return join({name: jax.lax.collapse(x, x.ndim - 2) for name, x in by_group.items()})


def require_bounded_actions(spec: TeamSpec, system: object) -> None:
    """For a policy that squashes its actions into -1..1."""
    for name in (name for name, group in spec.groups.items() if group.has_unbounded_actions):
        raise UsageError(
            f"--system: {type(system).__name__.lower()} needs bounds for each continuous action, and "
            f"'{name}' has one without, which would stay within -1..1. Give the space bounds below "
            "1e6, or try ppo or dmpo."
        )


def team_steps(batch: Batch) -> tuple[Array, Array]:
    """Returns the `[B, T, 1]` mean reward, and the discount of a team that goes on while any agent does."""
    reward, discount = join(batch.reward), join(batch.discount)
    if reward.shape[-1] == 1:
        return reward, discount
    anyone = presence(batch.observation)[:, 1:].any(axis=-1, keepdims=True)
    return reward.mean(axis=-1, keepdims=True), anyone.astype(jnp.float32)


def with_later_pay(batch: Batch, values: Mapping[str, Array], discount: float) -> Batch:
    """Adds to a dying agent's last reward what the environment will go on paying it.

    That is a share of the survivors' `[B, T+1, N]` values: 1 where the dead get the team's reward,
    and 0 where they get nothing. It is fitted to the batch. Without it, agents learn to hide.
    """
    reward, acted = join(batch.reward), join(batch.acted)
    survives = presence(batch.observation)[:, 1:]
    if reward.shape[-1] == 1:
        return batch
    is_absent = batch.valid[..., None] & ~acted
    for_the_living = mean_of_agents(reward, acted) * is_absent
    share = jnp.sum(reward * for_the_living) / jnp.maximum(jnp.sum(for_the_living**2), 1e-12)
    later = discount * jnp.clip(share, 0, 1) * mean_of_agents(join(values)[:, 1:], survives)
    rewards = {
        name: own + jnp.where(batch.acted[name] & ~batch.observation[name].present[:, 1:], later, 0)
        for name, own in batch.reward.items()
    }
    return batch._replace(reward=rewards)


def mean_of_agents(values: Array, counts: Array) -> Array:
    """Averages `[..., N]` values to `[..., 1]`, over the agents that count. With none, it is 0."""
    total = jnp.sum(jnp.where(counts, values, 0), axis=-1, keepdims=True)
    return total / jnp.maximum(counts.sum(axis=-1, keepdims=True), 1)


def presence(observation: Mapping[str, Observation]) -> Array:
    """Returns `[..., N]` for the agents of all groups."""
    return join({name: observed.present for name, observed in observation.items()})


def global_state_size(spec: TeamSpec) -> int:
    return spec.state_size or sum(group.size * group.feature_size for group in spec.groups.values())


def blank_observation(group: GroupSpec) -> Observation:
    """Returns a `[1, N, ...]` observation to initialise networks with."""
    return Observation(
        jnp.zeros((1, group.size, group.feature_size)),
        jnp.ones((1, group.size, sum(group.discrete_sizes)), bool),
        jnp.ones((1, group.size), bool),
    )


def zero_carry(spec: TeamSpec, size: int) -> dict[str, Array]:
    """Returns `[N, size]` zeros for each group. A feed-forward system has size 0."""
    return {name: jnp.zeros((group.size, size)) for name, group in spec.groups.items()}


def with_agent_ids(features: Array) -> Array:
    """Appends a one-hot id to `[..., N, D]`, so that agents who share weights can differ."""
    return side_by_side([features, agent_ids(features.shape[-2])])


def average(metrics: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Averages the groups' metrics."""
    return {name: sum(each[name] for each in metrics) / len(metrics) for name in metrics[0]}


def masked_mean(values: Array, mask: Array) -> Array:
    """Averages where `mask` holds. With nothing to average, it is 0."""
    mask = jnp.broadcast_to(mask, values.shape)
    return jnp.sum(jnp.where(mask, values, 0)) / jnp.maximum(jnp.sum(mask), 1)
