"""The arrays of a row and of a sequence, and how they make a batch."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from mava_like.batch import Action, Array, Batch, Nest
from mava_like.envs.stacks import FrameStack
from mava_like.envs.step import TeamObservation
from mava_like.replay.rows import Block, Stack


class StepRecord(NamedTuple):
    """What came of a step. The fields are those of `Batch`."""

    action: dict[str, Action]
    reward: dict[str, Array]
    discount: dict[str, Array]
    acted: dict[str, Array]
    past_return: dict[str, Array]
    extras: Nest
    valid: Array
    version: Array


class Shapes:
    """A nest of arrays, known from an example without leading dimensions."""

    def __init__(self, example: Nest) -> None:
        self._structure = tree.map_structure(lambda leaf: None, example)
        self.shapes = [(tuple(leaf.shape), np.dtype(leaf.dtype)) for leaf in tree.flatten(example)]

    def nest(self, leaves: Sequence[Any]) -> Nest:
        return tree.unflatten_as(self._structure, leaves)

    def zeros(self, count: int, xp: Any = np) -> Nest:
        return self.nest([xp.zeros((count, *shape), dtype) for shape, dtype in self.shapes])

    def blank(self) -> list[np.ndarray]:
        return [np.zeros(shape, dtype) for shape, dtype in self.shapes]


class SequenceLayout:
    """A sequence is a list of columns: T + 1 observations, T steps, and the carry before the first."""

    def __init__(
        self, observed: TeamObservation, record: StepRecord, carry: Nest, steps: int
    ) -> None:
        self.observed, self.record, self.carry = Shapes(observed), Shapes(record), Shapes(carry)
        self._row, self.steps = Shapes((observed, record, carry)), steps
        paths = tree.flatten_with_path((observed, record, carry))
        self.names = ["/".join(map(str, path)) for path, _ in paths]
        self._spans: list[slice | int] = [slice(steps + 1)] * len(self.observed.shapes)
        self._spans += [slice(steps)] * len(self.record.shapes) + [0] * len(self.carry.shapes)
        rows = [np.broadcast_to(x, (steps + 1, *x.shape)) for x in self._row.blank()]
        columns = [x[span] for x, span in zip(rows, self._spans, strict=True)]
        self.sequences = Shapes(columns)
        self._ends = np.cumsum([column.nbytes for column in columns])
        self.item_bytes = int(self._ends[-1])

    def padding(self) -> list[np.ndarray]:
        """The observation outside an episode: zeros, with every action legal so no softmax is NaN."""
        blank = self.observed.nest(self.observed.blank())
        for observation in blank.observation.values():
            observation.legal[:] = True
        return tree.flatten(blank)

    def placed(self, stacks: Iterable[FrameStack]) -> list[Stack]:
        """Says in which columns the stacks lie."""
        numbers = self.observed.nest(range(len(self.observed.shapes)))
        return sorted(Stack(stack.features_in(numbers), *stack[1:]) for stack in stacks)

    def whole_rollouts(self, block: Block) -> list[Array]:
        """Returns the sequences of a block that is exactly one rollout of each stream."""
        return [column[:, span] for column, span in zip(block.columns, self._spans, strict=True)]

    def batch(self, columns: Sequence[Array], weight: Array) -> Batch:
        observed, record, carry = self._row.nest(columns)
        return Batch(**observed._asdict(), **record._asdict(), carry=carry, weight=weight)

    def pack(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """Returns `[n, item_bytes]` bytes, so that a queue stores and moves each rollout as one array."""
        items = np.empty((len(columns[0]), self.item_bytes), np.uint8)
        for view, column in zip(self._views(items), columns, strict=True):
            view[...] = column
        return items

    def unpack(self, items: np.ndarray, weight: np.ndarray) -> Batch:
        """Turns `[..., item_bytes]` items into a batch with the same leading dimensions."""
        return self.batch([view.copy() for view in self._views(items)], weight)

    def _views(self, items: np.ndarray) -> list[np.ndarray]:
        spans = zip(np.split(items, self._ends[:-1], axis=-1), self.sequences.shapes, strict=True)
        return [x.view(dtype).reshape(*items.shape[:-1], *shape) for x, (shape, dtype) in spans]
