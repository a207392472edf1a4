"""Where a compiled loop keeps its environments and tables: by itself, or in a stack of mapped runs.

The loop is a function `(held, cycles, given, is_active) -> (held, learners' states, outputs)`. A
stack maps that function over a leading axis of runs. Each run keeps its own trainer node, and
the trainers meet in `call`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Nest
from mava_like.compute.compilation import SharedCode
from mava_like.graph import runtime

# Between two calls, a trainer passes its turn at most so often. One that takes longer is waiting
# for something else, such as its evaluator, and the others go on without it.
_PATIENT_TURNS = 3

Answer = tuple[int, Nest, Nest]  # The cycles that were run, the learners' states, and the outputs.


def hold(code: SharedCode, loop: Callable[..., Any]) -> "Alone | Row":
    if code.width == 1:
        # The evaluator compiles meanwhile. A run that shares the code would begin it a second time.
        passes_turn = not code.is_shared
        return Alone(code.compiled("loop", loop, passes_turn=passes_turn, donate_argnums=0))
    return Row(code.once("stack", lambda: Stack(code, loop)), code.row)


class Alone:
    """A run that has the call to itself."""

    def __init__(self, loop: Callable[..., Any]) -> None:
        self._loop, self._held = loop, dict[str, Nest]()

    def get(self, part: str) -> Nest:
        return self._held[part]

    def put(self, part: str, value: Nest) -> None:
        self._held[part] = value

    def call(self, cycles: int, given: Nest) -> Answer:
        self._held, states, outputs = self._loop(self._held, np.int32(cycles), given)
        return cycles, states, jax.device_get(outputs)

    def release(self) -> None:
        self._held.clear()


class Row:
    """The same for a run in a stack."""

    def __init__(self, stack: "Stack", index: int) -> None:
        self._stack, self._index = stack, index

    def get(self, part: str) -> Nest:
        return _row_of(self._stack.held[part], self._index)

    def put(self, part: str, value: Nest) -> None:
        held = self._stack.held
        if part in held:
            held[part] = _with_row(held[part], self._index, value)
        else:
            held[part] = _repeated(value, self._stack.width)

    def call(self, cycles: int, given: Nest) -> Answer:
        stack, row, quiet_turns = self._stack, self._index, 0
        stack.asked[row] = cycles, given
        try:
            while row in stack.asked:
                if quiet_turns >= _PATIENT_TURNS or (before := len(stack.asked)) == stack.width:
                    stack.run()
                else:
                    runtime.current().idle(0)
                    quiet_turns = quiet_turns + 1 if len(stack.asked) == before else 0
        finally:
            stack.asked.pop(row, None)
        if isinstance(answer := stack.answers.pop(row), Exception):
            raise answer
        return answer

    def release(self) -> None:
        """The next run in this row writes over it."""


class Stack:
    """Holds all runs' environments and tables on the device. Runs may join and leave at any time."""

    def __init__(self, code: SharedCode, loop: Callable[..., Any]) -> None:
        self.width, self.held = code.width, dict[str, Nest]()
        self.answers: dict[int, Answer | Exception] = {}
        self.asked: dict[int, tuple[int, Nest]] = {}
        self._loop = code.compiled("loop", jax.vmap(loop, (0, None, 0, 0)), donate_argnums=0)

    def run(self) -> None:
        """Answers all who have asked. They get the fewest cycles that any of them wants."""
        asked, any_given = dict(self.asked), next(iter(self.asked.values()))[1]
        cycles = min(cycles for cycles, _ in asked.values())
        given = [asked[row][1] if row in asked else any_given for row in range(self.width)]
        stacked = jax.tree.map(lambda *each: np.stack(each), *given)
        is_active = np.isin(np.arange(self.width), list(asked))
        try:
            self.held, *results = self._loop(self.held, np.int32(cycles), stacked, is_active)
            leaves, structure = jax.tree.flatten(jax.device_get(results))
        except Exception as error:  # The call has used up `held`, so each run restarts.
            self.held = {}
            self.answers |= dict.fromkeys(asked, error)
        else:
            for row in asked:
                states, outputs = jax.tree.unflatten(structure, [x[row] for x in leaves])
                self.answers[row] = cycles, states, outputs
        self.asked.clear()


@jax.jit
def _row_of(stacked: Nest, index: int) -> Nest:
    return jax.tree.map(lambda x: x[index], stacked)


@functools.partial(jax.jit, donate_argnums=0)
def _with_row(stacked: Nest, index: int, value: Nest) -> Nest:
    return jax.tree.map(lambda x, new: x.at[index].set(new), stacked, value)


@functools.partial(jax.jit, static_argnums=1)
def _repeated(value: Nest, count: int) -> Nest:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), value)
