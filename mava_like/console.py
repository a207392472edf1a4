"""The package's messages on standard error."""

import logging
import sys


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, because the live display redirects it.
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def show_log_messages() -> None:
    """Prints the `mava_like` logger's messages, unless the user has given it a handler."""
    logger = logging.getLogger("mava_like")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if not logger.handlers:
        logger.addHandler(_ConsoleHandler())
        logger.propagate = False
