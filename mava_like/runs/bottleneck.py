"""Names the kind of node that a run waited for most."""

import collections
import statistics
from collections.abc import Mapping

from mava_like.graph.status import LaunchResult
from mava_like.runs.folder import counts_of

TRAINER_ON_GPU = "trainer on a GPU"


class Bottleneck:
    """Compares the nodes' shares of time at work, from the first update to the last."""

    def __init__(self, advice_by_node: Mapping[str, str]) -> None:
        self._advice_by_node = advice_by_node
        self._first: LaunchResult | None = None
        self._last: LaunchResult | None = None

    def update(self, status: LaunchResult) -> None:
        steps = counts_of(status).get("trainer_steps", 0)
        if self._last is None or steps != counts_of(self._last).get("trainer_steps", 0):
            # The first status may only show where a resumed run began.
            self._first, self._last = self._first or (status if self._last else None), status

    def advice(self) -> str | None:
        """Returns a sentence, unless the run was too short to tell."""
        if self._first is None or self._last is None or self._first is self._last:
            return None
        by_kind = collections.defaultdict(list)
        for name, node in self._last.nodes.items():
            if (kind := name.partition("/")[0]) in self._advice_by_node:
                by_kind[kind].append(node.time_use.working_share(self._first.nodes[name].time_use))
        shares = sorted(((statistics.mean(s), kind) for kind, s in by_kind.items()), reverse=True)
        working = ", ".join(f"{kind} {share:.0%}" for share, kind in shares[:3])
        slowest = shares[0][1]
        advice = self._advice_by_node[slowest]
        trainers = (node for name, node in self._last.nodes.items() if name.startswith("trainer"))
        if slowest == "trainer" and any(
            node.values.get("device", "cpu") != "cpu" for node in trainers
        ):
            advice = self._advice_by_node[TRAINER_ON_GPU]
        return f"Bottleneck: {slowest} (time at work: {working}). {advice}"
