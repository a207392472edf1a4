"""A program is plain data: named nodes, each a constructor with arguments."""

import dataclasses
import io
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, ParamSpec, get_args, get_origin

import cloudpickle

from mava_like.errors import UsageError, suggestion
from mava_like.graph.handle import Handle
from mava_like.graph.status import LaunchResult, Observer

P = ParamSpec("P")

_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


class _Done:
    def __repr__(self) -> str:
        return "DONE"

    def __reduce__(self) -> str:
        return "DONE"


DONE = _Done()
"""What a node's `step` returns when it has no more work."""


@dataclasses.dataclass(frozen=True)
class NodeOptions:
    """How a node is run. docs/graphs.md describes each option."""

    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    device: Literal["cpu", "gpu", "auto"] = "cpu"
    num_devices: int = 1
    gpu_share: float = 1.0
    threads: int | None = None
    resources: Mapping[str, float] = dataclasses.field(default_factory=dict)
    placement: Literal["driver", "spread"] = "driver"
    restart: Literal["never", "node", "program"] = "never"
    stop_after: Sequence[str] = ()
    stop_seconds: float = 1.5
    takes_turns: bool = False


@dataclasses.dataclass(frozen=True)
class ByLauncher:
    """A keyword argument of a node whose value depends on the launcher that runs the program."""

    default: Any
    exceptions: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Node:
    """One vertex of a program: how to construct it, and how to run it."""

    name: str
    constructor: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    options: NodeOptions = dataclasses.field(default_factory=NodeOptions)

    def under(self, launcher: str) -> "Node":
        by_launcher = {k: v for k, v in self.kwargs.items() if isinstance(v, ByLauncher)}
        chosen = {k: v.exceptions.get(launcher, v.default) for k, v in by_launcher.items()}
        return dataclasses.replace(self, kwargs=self.kwargs | chosen)

    def construct(self) -> Any:
        return self.constructor(*self.args, **self.kwargs)


@dataclasses.dataclass(eq=False)
class Program:
    """A graph of nodes. Nothing is constructed until a launcher takes it.

    Args:
        name: Shown when the graph is printed.
        launcher: What `launch` uses unless it is told another.
        ray_address: A Ray cluster to join.
        max_seconds: Ends the program, as finished, this long after its launch. Time for which
            the program is suspended does not count.
        max_restarts: How often one node may fail before the program does.
        stall_seconds: Silence after which a node counts as dead.
        log_dir: Gets each node's output. Without it, output goes to the console.
    """

    name: str = "program"
    _: dataclasses.KW_ONLY
    launcher: str = "auto"
    ray_address: str | None = None
    max_seconds: float | None = None
    max_restarts: int = 3
    stall_seconds: float = 120.0
    log_dir: str | Path | None = None

    def __post_init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.observers: list[Observer] = []
        self.outcome: LaunchResult | None = None  # Set when there is no work left to launch.
        self.id = uuid.uuid4().hex

    def add(
        self, name: str, constructor: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> Any:
        """Adds a node and returns its handle, to be passed as an argument to other nodes."""
        if name in self.nodes:
            raise UsageError(f"The program already has a node named '{name}'.")
        if not _NAME.fullmatch(name):
            raise UsageError(f"{name!r} is no node name: use letters, digits, _ . - and /.")
        self.nodes[name] = _node(name, constructor, args, kwargs, NodeOptions())
        return self.handle(name)

    def replace(
        self, name: str, constructor: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Gives a node another constructor and arguments. Its handles and options stay.

        Only `takes_turns` is cleared, since the new node may block.
        """
        options = dataclasses.replace(self._find(name).options, takes_turns=False)
        self.nodes[name] = _node(name, constructor, args, kwargs, options)
        return self.handle(name)

    def configure(self, name: str, /, **options: Any) -> None:
        """Sets fields of a node's `NodeOptions`."""
        types = {field.name: field.type for field in dataclasses.fields(NodeOptions)}
        for option, value in options.items():
            if option not in types:
                raise UsageError(f"Nodes have no option '{option}'.{suggestion(option, types)}")
            if get_origin(types[option]) is Literal and value not in get_args(types[option]):
                raise UsageError(f"{option} is one of {get_args(types[option])}, not {value!r}.")
        if "env" in options:
            options["env"] = {key: str(value) for key, value in options["env"].items()}
        node = self._find(name)
        changed = dataclasses.replace(node.options, **options)
        self.nodes[name] = dataclasses.replace(node, options=changed)

    def handle(self, name: str) -> Any:
        """Returns the handle of a node that was added before."""
        return Handle(self.id, self._find(name).name)

    def check(self) -> dict[str, list[str]]:
        """Checks that the program can be launched, and returns the nodes that each one calls."""
        if not self.nodes:
            raise UsageError("The program has no nodes.")
        for node in self.nodes.values():
            for earlier in node.options.stop_after:
                self._find(earlier)
        return {name: self._edges(node) for name, node in self.nodes.items()}

    def log_path(self, name: str) -> Path | None:
        if self.log_dir is None:
            return None
        return Path(self.log_dir).absolute() / f"{name.replace('/', '_')}.log"

    def _find(self, name: str) -> Node:
        if name not in self.nodes:
            raise UsageError(f"The program has no node '{name}'.{suggestion(name, self.nodes)}")
        return self.nodes[name]

    def _edges(self, node: Node) -> list[str]:
        parts = {"its constructor": node.constructor}
        parts |= {f"argument {index + 1}": value for index, value in enumerate(node.args)}
        parts |= {f"argument '{key}'": value for key, value in node.kwargs.items()}
        edges: dict[str, None] = {}
        for label, value in parts.items():
            finder, where = _HandleFinder(), f"Node '{node.name}': {label}"
            try:
                finder.dump(value)
            except Exception as error:
                raise UsageError(
                    f"{where} cannot travel to another process ({error}). "
                    "Create such an object inside the node, and pass plain values."
                ) from error
            for handle in finder.handles:
                if handle._program_id != self.id:
                    raise UsageError(f"{where} holds {handle} of another program.")
                edges[handle._node] = None
        return list(edges)


def _node(
    name: str, constructor: Any, args: tuple[Any, ...], kwargs: dict[str, Any], options: NodeOptions
) -> Node:
    if not callable(constructor):
        raise UsageError(
            f"Node '{name}' needs a class or function, but got a {type(constructor).__name__} "
            "object. Pass the class, then its arguments."
        )
    return Node(name, constructor, args, kwargs, options)


class _HandleFinder(cloudpickle.Pickler):
    """Pickling visits everything that would travel, so it finds handles in closures too."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.handles: list[Handle] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Handle):
            self.handles.append(value)
        return super().reducer_override(value)
