"""Lays out a run's graph in rows: each node stands above the nodes that it calls."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

WIDTH, _ROW_HEIGHT, _PER_ROW = 900, 110, 6


class Box(NamedTuple):
    """One kind of node, at its centre."""

    label: str
    x: float
    y: float


class Diagram(NamedTuple):
    """What the page draws."""

    boxes: list[Box]
    arrows: list[tuple[Box, Box]]
    height: float


def lay_out(nodes: Sequence[Mapping[str, Any]]) -> Diagram:
    """Takes the nodes of status.json. Those of one kind, such as the executors, share a box."""
    counts = collections.Counter(_kind(node["name"]) for node in nodes)
    calls: dict[str, set[str]] = {kind: set() for kind in counts}
    for node in nodes:
        kind = _kind(node["name"])
        calls[kind] |= (set(map(_kind, node.get("calls", ()))) & counts.keys()) - {kind}
    depth = dict.fromkeys(counts, 0)
    for _ in counts:  # As many rounds as there are nodes settle the rows, and end on a cycle too.
        for caller, callees in calls.items():
            depth |= {c: min(max(depth[c], depth[caller] + 1), len(counts)) for c in callees}
    boxes = {}
    levels = [[kind for kind in counts if depth[kind] == n] for n in sorted(set(depth.values()))]
    rows = [level[i : i + _PER_ROW] for level in levels for i in range(0, len(level), _PER_ROW)]
    for row, kinds in enumerate(rows):
        for place, kind in enumerate(kinds):
            label = kind if counts[kind] == 1 else f"{kind} x {counts[kind]}"
            boxes[kind] = Box(label, WIDTH * (place + 0.5) / len(kinds), 25 + row * _ROW_HEIGHT)
    arrows = [(boxes[a], boxes[b]) for a, callees in calls.items() for b in sorted(callees)]
    return Diagram(list(boxes.values()), arrows, max((b.y for b in boxes.values()), default=0) + 25)


def _kind(name: str) -> str:
    return name.partition("/")[0]
