"""The package's text on the console."""

import contextlib
import logging
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import Any

# What a terminal would obey, what reorders the text around it, and bytes of a path that are no UTF-8.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Spells out control characters, as a user's path or name may hold. Lines and tabs stay."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def shell_word(text: str) -> str:
    """Quotes a word of a command, so that the command still works when copied from the console."""
    if escape_controls(text) == text:
        return shlex.quote(text)
    spelled = os.fsencode(text).decode("latin-1").encode("unicode_escape").decode()
    return "$'" + spelled.replace("'", r"\'") + "'"


def show(text: str) -> None:
    """Never fails: a run must outlive its terminal, a closed pipe, and a log on a full disk."""
    with contextlib.suppress(OSError):
        # Looked up each time, because the live display redirects it.
        print(escape_controls(text), end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def printing_to(stream: Any) -> Iterator[None]:
    """Redirects `print`, even in a library that puts Python's original stream back, as JaxMARL does."""
    before = sys.stdout, sys.__stdout__, sys.stderr
    sys.stdout = sys.__stdout__ = stream  # type: ignore[misc]
    try:
        yield
    finally:
        sys.stdout, sys.__stdout__, sys.stderr = before  # type: ignore[misc]


class TextOnly:
    """A stream that passes what is written through `escape_controls`."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(escape_controls(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def figure(value: float, decimals: int = 1) -> str:
    """Spells a score with at least three significant digits."""
    if 0 < abs(value) < 0.1 or abs(value) >= 1e15:
        return f"{value:#.3g}"
    return f"{value:.{max(decimals, 3 if abs(value) < 1 else 2 if abs(value) < 10 else 1)}f}"


def aligned(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """Returns a table's lines. The first `left` columns are flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'<' if place < left else '>'}{width}" for place, width in enumerate(widths)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


class LiveView:
    """Draws over its last picture on a terminal. It never fails, since the terminal may close."""

    def __init__(self) -> None:
        from rich.console import Console  # Nodes import this module, and have no use for rich.
        from rich.live import Live

        self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)

    def draw(self, picture: Any) -> None:
        with contextlib.suppress(OSError):
            self._live.start()
            self._live.update(picture, refresh=True)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()


def drop_unwritten() -> None:
    """For the end of a command, whose exit status Python would otherwise turn into 120."""
    try:
        print(end="", file=sys.stderr, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        show(f"{prefix}{record.getMessage()}\n")


def show_log_messages() -> None:
    """Prints the `mava_like` logger's messages, unless the user has given it a handler."""
    logger = logging.getLogger("mava_like")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if not logger.handlers:
        logger.addHandler(_ConsoleHandler())
        logger.propagate = False
