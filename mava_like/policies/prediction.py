"""What a saved policy computes on the way to an action: probabilities, moments and values."""

import contextlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from mava_like.batch import Array, Nest, Observation, Observations
from mava_like.compute.acting import JointPolicy, unpacked
from mava_like.compute.learner import from_named_arrays
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.team import SINGLE_AGENT
from mava_like.errors import UsageError
from mava_like.policies.hidden_parts import HiddenParts
from mava_like.runs.arrays import joined, under
from mava_like.runs.checkpoints import STATE, Checkpoint
from mava_like.system import System


def with_critics(policy: JointPolicy, params: Nest, checkpoint: Checkpoint) -> Nest:
    """Adds what else `predict` can use, if the checkpoint holds a state that fits."""

    def extended(state: Nest, params: Nest) -> Nest:
        states, whole = policy.split(state), policy.split(params)
        for name, system in policy.systems.items():
            if type(system).predictor is not System.predictor:
                whole[name] = system.predictor(states[name]) | whole[name]
        return policy.join(whole)

    needs_more = any(type(x).predictor is not System.predictor for x in policy.systems.values())
    if needs_more and checkpoint.parts(STATE):
        # In another environment, the actors may fit while a critic of the global state does not.
        with contextlib.suppress(UsageError):
            saved = checkpoint.read(STATE)
            arrays = joined({name: under(saved, name) for name in policy.systems})
            return extended(from_named_arrays(policy.state_shapes(), arrays), params)
    return params


class Predictor:
    """Runs each learner's `predict` on the raw observations of one environment."""

    def __init__(self, policy: JointPolicy, environment: Adapter, context: Array) -> None:
        self._policy, self._environment, self._context = policy, environment, context
        self._team = environment.team.with_float_features()
        self._hidden = HiddenParts(self._team, policy.systems.values())
        self._by_group = jax.jit(self._predict_groups, static_argnums=0)

    def first_memory(self) -> Nest:
        blank = self._policy.blank_carry(1)
        first = {name: system.initial_carry() for name, system in self._policy.systems.items()}
        return self._policy.join(
            jax.tree.map(lambda x, like: jnp.broadcast_to(x, like.shape), first, blank)
        )

    def __call__(
        self, xp: Any, params: Nest, observation: Any, memory: Nest, info: Any, state: Any
    ) -> dict[Any, Any]:
        """`xp` reads the observation: NumPy also checks its values, and JAX can trace them."""
        team, (by_agent, infos) = self._team, self._environment.unpack(observation, info)
        if team.spec.turn_based and len(by_agent) != 1:
            raise UsageError("In a turn-based game, predict() takes {mover: observation}.")
        observed = self._encoded(xp, self._hidden.filled(by_agent), infos)
        if state is not None:
            if team.state is None:
                raise UsageError("predict() was given a state, but the environment has none.")
            state = team.state.encode(state, 1, xp)
        mover = team.spec.agents.index(str(*by_agent)) if team.spec.turn_based else None
        memory = self.first_memory() if memory is None else memory
        by_group, found = self._by_group(mover, params, observed, memory, state), {}
        for agent in (agent for agent in by_agent if team.slots[agent][0] in by_group):
            group, index = team.slots[agent]
            found[agent] = self._in_own_units(
                group, {n: x[0, index] for n, x in by_group[group].items()}
            )
            if "q_values" not in found[agent] and not self._hidden.are_given(by_agent):
                found[agent].pop("value", None)  # A critic would have read the placeholders.
        return found[SINGLE_AGENT] if list(team.agent_spaces) == [SINGLE_AGENT] else found

    def _encoded(
        self, xp: Any, by_agent: Mapping[Any, Any], infos: Mapping[Any, Any]
    ) -> Observations:
        observed = jax.tree.map(jnp.asarray, self._team.blank(1, with_state=False).observation)
        for agent, raw in by_agent.items():
            group, index = self._team.slot(agent)
            info = {MASK_KEY: (infos.get(agent) or {}).get(MASK_KEY)}
            features, legal = self._team.encode(agent, raw, info, 1, xp)
            own = features, True if legal is None else legal, True
            parts = zip(observed[group], own, strict=True)
            observed[group] = Observation(*(x.at[:, index].set(new) for x, new in parts))
        return observed

    def _predict_groups(
        self, mover: int | None, params: Nest, observed: Observations, memory: Nest, state: Array
    ) -> dict[str, dict[str, Array]]:
        carries = self._policy.split(memory)
        if mover is not None:  # In a turn-based game, each agent has a carry of its own.
            agent = self._team.spec.agents[mover]
            carries = {
                name: jax.tree.map(lambda x, at=own.index(agent): x[:, at], carries[name])  # noqa: B008
                for name, system in self._policy.systems.items()
                if agent in (own := system.spec.agents)
            }
        state = None if state is None else unpacked(state, self._team.spec.state_images)
        return self._policy.predict(params, observed, carries, self._context, state)

    def _in_own_units(self, group: str, entries: dict[str, Array]) -> dict[str, Array]:
        if "mean" in entries:
            middle, half = self._team.actions[group].units()
            entries["mean"] = middle + half * entries["mean"].reshape(middle.shape)
            if "std" in entries:
                entries["std"] = half * entries["std"].reshape(middle.shape)
        return entries
