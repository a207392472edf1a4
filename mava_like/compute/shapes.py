"""The shapes of a system's arrays, found without computing any."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mava_like.batch import Nest
from mava_like.compute.acting import blank_carry, decide
from mava_like.envs.team import Team
from mava_like.errors import UsageError
from mava_like.rollout.layout import SequenceLayout, StepRecord
from mava_like.rollout.query import Query, pack_context
from mava_like.system import System


def sequence_layout(system: System, team: Team, policy: Nest) -> SequenceLayout:
    data = system.data
    observed, flag = team.blank(1, data.uses_state), np.ones(1, bool)
    key = np.zeros(2, np.uint32)
    query = Query(blank_carry(system, 1), observed.observation, flag, key, pack_context({}))
    decision = jax.eval_shape(functools.partial(decide, system, False), policy, query)
    for name, group in team.spec.groups.items():
        needed = (1, group.size, len(group.discrete_sizes)), (1, group.size, group.continuous_size)
        given = tuple(part.shape for part in decision.actions[name])
        if given != needed:
            raise UsageError(f"--system: act() gave '{name}' an Action of {given}, not {needed}.")
    floats = team.per_agent(1, np.float32)
    past_return = {} if data.return_discount is None else floats
    outcome = floats, floats, team.per_agent(1, bool), past_return
    record = StepRecord(decision.actions, *outcome, decision.extras, flag, np.ones(1, np.int32))
    parts = observed, record, decision.carry
    one_row = jax.tree.map(lambda x: np.zeros(x.shape[1:], x.dtype), parts)
    return SequenceLayout(*one_row, steps=data.burn_in + data.length)  # type: ignore[misc]


def equations_of(program: Any) -> Iterator[Any]:
    """Yields all operations of a jaxpr, with those inside its loops, branches and calls."""
    for equation in getattr(program, "jaxpr", program).eqns:
        yield equation
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from equations_of(inner)
