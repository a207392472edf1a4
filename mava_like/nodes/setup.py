"""What the executors, the trainer and the evaluator have in common."""

import dataclasses
import zlib
from typing import Any

import jax
import numpy as np

from mava_like.batch import Nest
from mava_like.envs.source import EnvSource
from mava_like.errors import UsageError
from mava_like.graph import context
from mava_like.replay.layout import Happened, SequenceLayout
from mava_like.system import Context, System


@dataclasses.dataclass(frozen=True)
class Setup:
    """A system on an environment, with the shapes that follow from the two."""

    system: System
    source: EnvSource
    layout: SequenceLayout
    seed: int

    def node_seed(self, *salt: float) -> int:
        """Returns a seed that no other node, restart or resumed launch of the run shares."""
        node = context.current()
        parts = [self.seed, zlib.crc32(node.name.encode()), node.incarnation, *map(int, salt)]
        return derive_seed(*parts)


def derive_seed(*parts: int) -> int:
    # 30 bits, because environments add their index and some take only 31.
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 2)


def state_shapes(system: System) -> Nest:
    """Returns the shapes of the system's state without computing it."""
    return jax.eval_shape(system.init, jax.ShapeDtypeStruct((2,), np.uint32))


def sequence_layout(system: System, source: EnvSource, state: Nest) -> SequenceLayout:
    team, data = source.team, system.data
    seen = team.blank(1, data.uses_state)

    def act_once(state: Nest, observation: Nest, key: Any, number: Any) -> Any:
        carry = jax.tree.map(lambda leaf: leaf[None], system.initial_carry())
        numbers = Context(number, number, number, number, evaluation=False)
        return system.act(system.policy(state), carry, observation, key, numbers)

    key, number = np.zeros(2, np.uint32), np.float32(0)
    actions, carry, extras = jax.eval_shape(act_once, state, seen.observation, key, number)
    for name, group in team.spec.groups.items():
        needed = (1, group.size, len(group.discrete_sizes)), (1, group.size, group.continuous_size)
        given = tuple(part.shape for part in actions[name])
        if given != needed:
            raise UsageError(f"--system: act() gave '{name}' an Action of {given}, not {needed}.")
    numbers, flags = team.per_agent(1, np.float32), team.per_agent(1, bool)
    past_return = {} if data.return_discount is None else numbers
    happened = Happened(
        actions,
        numbers,
        numbers,
        flags,
        past_return,
        extras,
        np.ones(1, bool),
        np.ones(1, np.int32),
    )
    one_row = jax.tree.map(lambda x: np.zeros(x.shape[1:], x.dtype), (seen, happened, carry))
    return SequenceLayout(*one_row, steps=data.burn_in + data.length)  # type: ignore[misc]
