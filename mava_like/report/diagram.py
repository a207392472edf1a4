"""Lays out a run's graph in rows: each node stands above the nodes that it calls.

An arrow that skips a row crosses that row in a lane of its own, so it never passes behind a box.
"""

import collections
import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

BOX_HEIGHT = 32
_ROW_HEIGHT, _MAX_ROW_WIDTH, _GAP = 92, 480, 16
_LETTER_WIDTH, _PADDING = 8.5, 20
_SWEEPS = 4

Point = tuple[float, float]
_Slot = tuple[str, int]  # A node and a row: its box, or in other rows the lane that leads to it.


class Box(NamedTuple):
    """One kind of node, at its centre."""

    label: str
    x: float
    y: float
    width: float


class Diagram(NamedTuple):
    """What the page draws. An arrow is the corners of its line, from the caller on."""

    boxes: list[Box]
    arrows: list[list[Point]]
    width: float
    height: float


def lay_out(nodes: Sequence[Mapping[str, Any]]) -> Diagram:
    """Takes the nodes of status.json. Those of one kind, such as the executors, share a box."""
    counts = collections.Counter(_kind(node["name"]) for node in nodes)
    calls: dict[str, set[str]] = {kind: set() for kind in counts}
    for node in nodes:
        kind = _kind(node["name"])
        calls[kind] |= (set(map(_kind, node.get("calls", ()))) & counts.keys()) - {kind}
    labels = {kind: kind if count == 1 else f"{kind} x {count}" for kind, count in counts.items()}
    sizes = {kind: len(label) * _LETTER_WIDTH + _PADDING for kind, label in labels.items()}
    row_of = _rows(calls, sizes)
    routes = [_route(a, b, row_of) for a, callees in calls.items() for b in sorted(callees)]
    widths = dict.fromkeys(itertools.chain(*routes), 0.0)
    widths |= {(kind, row): sizes[kind] for kind, row in row_of.items()}
    x_of, width = _places(widths, routes)
    boxes = [Box(labels[k], x_of[k, row], _y(row), sizes[k]) for k, row in row_of.items()]
    arrows = [_corners(route, x_of, widths, width) for route in routes]
    return Diagram(boxes, arrows, width, _y(max(row_of.values())) + BOX_HEIGHT)


def _kind(name: str) -> str:
    return name.partition("/")[0]


def _rows(calls: dict[str, set[str]], sizes: dict[str, float]) -> dict[str, int]:
    """Two nodes that an arrow joins never share a row. In a cycle, one arrow points upwards."""
    row_of: dict[str, int] = {}
    taken = collections.defaultdict[int, float](float)
    while waiting := [kind for kind in calls if kind not in row_of]:
        kind = min(waiting, key=lambda each: sum(each in calls[other] for other in waiting))
        joined = [row for a, row in row_of.items() if kind in calls[a] or a in calls[kind]]
        row = max(joined, default=-1) + 1
        while taken[row] and taken[row] + sizes[kind] > _MAX_ROW_WIDTH:
            row += 1
        row_of[kind] = row
        taken[row] += sizes[kind] + _GAP
    return row_of


def _route(caller: str, callee: str, row_of: dict[str, int]) -> list[_Slot]:
    start, end = row_of[caller], row_of[callee]
    step = 1 if end > start else -1
    return [(caller, start), *((callee, row) for row in range(start + step, end + step, step))]


def _places(
    widths: dict[_Slot, float], routes: list[list[_Slot]]
) -> tuple[dict[_Slot, float], float]:
    """Orders each row by where its slots' neighbours are, which leaves few crossings."""
    rows, neighbours = collections.defaultdict(list), collections.defaultdict(list)
    for slot in widths:
        rows[slot[1]].append(slot)
    for a, b in itertools.chain.from_iterable(map(itertools.pairwise, routes)):
        neighbours[a].append(b)
        neighbours[b].append(a)
    width = max(sum(widths[slot] + _GAP for slot in row) for row in rows.values())
    width = max(width, _MAX_ROW_WIDTH)
    x_of = dict.fromkeys(widths, width / 2)
    for _, row in sorted(rows.items()) * _SWEEPS:
        row.sort(
            key=lambda slot: statistics.mean(map(x_of.__getitem__, neighbours[slot] or [slot]))
        )
        gap, left = (width - sum(map(widths.__getitem__, row))) / len(row), 0.0
        for slot in row:
            x_of[slot] = left + (gap + widths[slot]) / 2
            left += gap + widths[slot]
    return x_of, width


def _corners(
    route: list[_Slot], x_of: dict[_Slot, float], widths: dict[_Slot, float], width: float
) -> list[Point]:
    """The line slants only between rows. Its ends lean towards where it goes, so tips stay apart."""
    edge = BOX_HEIGHT / 2 * (1 if route[1][1] > route[0][1] else -1)
    corners = []
    for a, b in itertools.pairwise(route):
        lean = (x_of[b] - x_of[a]) / width / 2
        corners.append((x_of[a] + lean * widths[a], _y(a[1]) + edge))
        corners.append((x_of[b] - lean * widths[b], _y(b[1]) - edge))
    return corners


def _y(row: int) -> float:
    return BOX_HEIGHT + row * _ROW_HEIGHT
