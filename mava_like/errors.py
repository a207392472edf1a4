"""The exceptions that cross module boundaries."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """The request is wrong, and nothing was started. The command exits with 2."""


class HelpRequested(Exception):
    """Carries the text that `--help` prints."""


class FatalError(RuntimeError):
    """A failure that a restart would only repeat. It ends the program at once."""


class CallError(RuntimeError):
    """A call through a handle got no answer: the node is gone or the deadline passed."""


class NodeError(RuntimeError):
    """A node failed, and the program ended because of it."""

    def __init__(self, node: str, details: str) -> None:
        super().__init__(node, details)
        self.node = node
        self.details = details

    def __str__(self) -> str:
        return f"Node '{self.node}' failed:\n{self.details.rstrip()}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the closest known word, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]}?" if close else ""
