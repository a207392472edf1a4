"""Handles: the edges of a program."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from mava_like.graph import runtime
from mava_like.graph.time_use import TimeUse

T = TypeVar("T")

# Every node answers this call. No method can have its name.
TIME_USE = "<time use>"


class Handle:
    """Stands for a node. Inside a running program, calling a method on it calls that node.

    Its own attributes start with an underscore, so that they hide none of the node's methods.
    """

    def __init__(self, program_id: str, node: str, seconds: float | None = None) -> None:
        self._program_id = program_id
        self._node = node
        self._seconds = seconds

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)

        def call(*args: Any, **kwargs: Any) -> Any:
            request = runtime.Call(self._node, method, args, kwargs)
            return runtime.current().call(request, self._seconds)

        return call

    def __repr__(self) -> str:
        return f"Handle({self._node!r})"


def time_use_of(node: Handle) -> TimeUse:
    return getattr(node, TIME_USE)()


def with_deadline(node: T, seconds: float) -> T:
    """Returns a handle whose calls raise `CallError` after `seconds`. Other objects pass through."""
    if isinstance(node, Handle):
        return cast(T, Handle(node._program_id, node._node, seconds))
    return node
