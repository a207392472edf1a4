"""The shapes of a system's arrays, found without computing any."""

import functools

import jax
import numpy as np

from mava_like.acting import blank_carry, decide
from mava_like.batch import Nest
from mava_like.envs.team import Team
from mava_like.errors import UsageError
from mava_like.replay.layout import Happened, SequenceLayout
from mava_like.stepping import ActorState, context_numbers
from mava_like.system import System


def state_shapes(system: System) -> Nest:
    return jax.eval_shape(system.init, jax.ShapeDtypeStruct((2,), np.uint32))


def sequence_layout(system: System, team: Team, policy: Nest) -> SequenceLayout:
    data = system.data
    seen, flag = team.blank(1, data.uses_state), np.ones(1, bool)
    query = ActorState(blank_carry(system, 1)).query(seen.observation, flag, context_numbers({}))
    decision = jax.eval_shape(functools.partial(decide, system, False), policy, query)
    for name, group in team.spec.groups.items():
        needed = (1, group.size, len(group.discrete_sizes)), (1, group.size, group.continuous_size)
        given = tuple(part.shape for part in decision.actions[name])
        if given != needed:
            raise UsageError(f"--system: act() gave '{name}' an Action of {given}, not {needed}.")
    numbers = team.per_agent(1, np.float32)
    happened = Happened(
        decision.actions,
        reward=numbers,
        discount=numbers,
        acted=team.per_agent(1, bool),
        past_return={} if data.return_discount is None else numbers,
        extras=decision.extras,
        valid=flag,
        version=np.ones(1, np.int32),
    )
    parts = seen, happened, decision.carry
    one_row = jax.tree.map(lambda x: np.zeros(x.shape[1:], x.dtype), parts)
    return SequenceLayout(*one_row, steps=data.burn_in + data.length)  # type: ignore[misc]
