"""A value with its version, as it travels from the variable source."""

import pickle
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from mava_like.graph import runtime
from mava_like.rollout.query import Counts, with_trainer_steps


class _Sealed(NamedTuple):
    header: bytes
    buffers: list[np.ndarray]  # The arrays' memory, which Ray passes on uncopied.


class Variable(runtime.Broadcast):
    """A value with its version, and the counts when it was set.

    In another process it is unpickled only when it is read. So the variable source passes weights
    on without importing their classes, and with them JAX.
    """

    def __init__(self, value: Any, version: int, counts: Counts | None = None) -> None:
        self._value = value
        self.version = version
        self.counts = counts or {}

    @property
    def value(self) -> Any:
        if isinstance(self._value, _Sealed):
            self._value = pickle.loads(self._value.header, buffers=self._value.buffers)
        return self._value

    @property
    def nbytes(self) -> int:
        """Those of its arrays, as far as that is known without pickling it."""
        value = self._value
        if isinstance(value, _Sealed):
            return sum(buffer.nbytes for buffer in value.buffers)
        return value.nbytes if isinstance(value, np.ndarray) else 0

    def __reduce__(self) -> tuple[Any, ...]:
        sealed = self._value
        if not isinstance(sealed, _Sealed):
            buffers: list[pickle.PickleBuffer] = []
            header = cloudpickle.dumps(sealed, buffer_callback=buffers.append)
            sealed = _Sealed(header, [np.asarray(buffer.raw()) for buffer in buffers])
        return Variable, (sealed, self.version, self.counts)


class JointVariable(Variable):
    """The teams' newest policies together. Its value is a dict by team, and its version their sum."""

    def __init__(self, members: dict[str, Variable]) -> None:
        newest = max((each.counts for each in members.values()), key=lambda x: x["executor_steps"])
        counts = with_trainer_steps(newest, {team: each.version for team, each in members.items()})
        super().__init__(members, int(counts["trainer_steps"]), counts)

    @property
    def value(self) -> Any:
        return {team: each.value for team, each in self._value.items()}

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self._value.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return JointVariable, (self._value,)
