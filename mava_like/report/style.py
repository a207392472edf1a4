"""How pages and figures tell methods apart, and spell numbers and names."""

from collections.abc import Iterable
from typing import NamedTuple

from mava_like.report.statistics import Estimate

# Okabe and Ito's colours, which stay apart for colour-blind readers, without their pale yellow.
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"
# In widths of the line. Their number shares no factor with that of the colours, so 35 pairs differ.
_DASHES = (), (4.0, 1.5), (1.0, 1.2), (5.0, 1.2, 1.0, 1.2), (2.2, 2.2)


class Style(NamedTuple):
    """A method's line. The dashes tell it apart in grey print too."""

    colour: str
    dashes: tuple[float, ...]


def style(index: int) -> Style:
    return Style(_COLOURS[index % len(_COLOURS)], _DASHES[index % len(_DASHES)])


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def listed(scores: Iterable[float]) -> str:
    """Semicolons part them, since a number may hold a comma."""
    return "; ".join(map(number, sorted(scores)))


def interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    if estimate.low is None:
        return "too few seeds"
    return f"{number(estimate.low)} to {number(estimate.high)}"


def with_interval(estimate: Estimate | None) -> str:
    if estimate is None or estimate.low is None:
        return number(estimate.value if estimate else None)
    return f"{number(estimate.value)} (95% interval {interval(estimate)})"


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey and an SVG file cannot hold."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
