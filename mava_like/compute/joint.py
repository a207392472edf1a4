"""The systems of several teams as one, so that one call acts for all and one file holds them."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from mava_like.batch import Action, Array, Batch, Nest, Observations, TeamSpec
from mava_like.replay.table import TABLE_KINDS
from mava_like.system import Context, System, Update


@dataclasses.dataclass(frozen=True)
class _NoSettings:
    """Each team has its own."""


class JointSystem(System):
    """Its state, policy, carry and extras are dicts by team. Fixed teams get actions of zero."""

    Config = _NoSettings

    def __init__(self, members: Mapping[str, System], spec: TeamSpec) -> None:
        super().__init__(_NoSettings(), spec)
        self.members = dict(sorted(members.items()))
        data = {name: member.data for name, member in self.members.items()}
        on_policy = {name: x for name, x in data.items() if TABLE_KINDS[x.kind].on_policy}
        # Longer blocks or more environments than an on-policy team wants would leave its data stale.
        self.pacemaker = min(on_policy, key=lambda name: data[name].length, default=min(data))
        self.data = dataclasses.replace(
            data[self.pacemaker],
            num_envs=min(each.num_envs for each in (on_policy or data).values()),
            uses_state=any(each.uses_state for each in data.values()),
        )

    def init(self, key: Array) -> Nest:
        return {name: member.init(key) for name, member in self.members.items()}

    def policy(self, state: Nest) -> Nest:
        return {name: member.policy(state[name]) for name, member in self.members.items()}

    def initial_carry(self) -> Nest:
        return {name: member.initial_carry() for name, member in self.members.items()}

    def act(
        self, params: Nest, carry: Nest, observation: Observations, key: Array, context: Context
    ) -> tuple[dict[str, Action], Nest, Nest]:
        actions, next_carry, extras = {}, {}, {}
        for name, group in self.spec.groups.items():
            shape = observation[name].present.shape
            discrete = jnp.zeros((*shape, len(group.discrete_sizes)), jnp.int32)
            actions[name] = Action(discrete, jnp.zeros((*shape, group.continuous_size)))
        steps = jnp.broadcast_to(context.trainer_steps, (len(self.members),))
        for index, (name, member) in enumerate(self.members.items()):
            own = {group: observation[group] for group in member.spec.groups}
            arguments = (
                own,
                jax.random.fold_in(key, index),
                context._replace(trainer_steps=steps[index]),
            )
            chosen, next_carry[name], extras[name] = member.act(
                params[name], carry[name], *arguments
            )
            actions |= chosen
        return actions, next_carry, extras

    def update(self, state: Nest, batch: Batch, key: Array, context: Context) -> Update:
        raise TypeError("Each team's trainer updates that team's own system.")


def members_of(system: System) -> dict[str, System]:
    """A run without teams has one, named ""."""
    return system.members if isinstance(system, JointSystem) else {"": system}
