"""What a launch tells about itself, while it runs and at its end."""

import dataclasses
from pathlib import Path
from typing import Any, Literal, Protocol

from mava_like.graph.time_use import TimeUse


@dataclasses.dataclass(frozen=True)
class NodeStatus:
    """What a launch knows about one node."""

    name: str
    host: str | None
    pid: int | None
    restarts: int
    values: dict[str, Any]  # What the node gave to `show_status`.
    time_use: TimeUse = dataclasses.field(default_factory=TimeUse)
    calls: tuple[str, ...] = ()  # The nodes whose handles it has.


@dataclasses.dataclass(frozen=True)
class LaunchResult:
    """The state of a launch.

    Attributes:
        state: `finished`, or `stopped` after a signal. Observers also see `running` and `failed`.
        reason: Why the program ended.
        results: What each node's `close` returned, by node name.
        signal: The number of the signal that stopped the program.
        run_dir: The run's folder, in the result of `train`.
    """

    state: Literal["running", "finished", "stopped", "failed"]
    reason: str | None
    launcher: str
    seconds: float
    nodes: dict[str, NodeStatus]
    results: dict[str, Any]
    signal: int | None = None
    run_dir: Path | None = None

    @property
    def exit_code(self) -> int:
        if self.state == "failed":
            return 1
        return 128 + self.signal if self.signal else 0


class Observer(Protocol):
    """Follows a launch from the launching process."""

    def start(self, launcher: str) -> None:
        """Called before any node starts. An exception prevents the launch."""

    def update(self, status: LaunchResult) -> None:
        """Called about once a second."""

    def finish(self, status: LaunchResult) -> None:
        """Called once every node has ended, however the launch went."""
