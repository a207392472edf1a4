"""The exceptions that cross module boundaries."""

import contextlib
import difflib
import importlib
import io
import itertools
import re
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mava_like.host.console import escape_controls, printing_to

# What installs a module that an environment misses, where its own message would not say.
_PROVIDERS = {
    "mujoco": "'mava-like[mujoco]'",
    "box2d": "'gymnasium[box2d]'",
    "pygame": "pygame-ce",
    "imageio": "imageio",
    **{name: name.replace("_", "-") for name in ("gymnasium_robotics", "lbforaging", "rware")},
    **dict.fromkeys(("chess", "rlcard", "pyspiel", "shimmy"), "'pettingzoo[classic]'"),
    **dict.fromkeys(("pymunk", "scipy"), "'pettingzoo[sisl]'"),
}
_LISTED_FIRST, _LISTED_LAST, _NAME_LENGTH = 16, 4, 60


class _ShownAsText(Exception):
    """A message quotes users' text, and reaches a console through a script's traceback too."""

    def __str__(self) -> str:
        return escape_controls(super().__str__())


class UsageError(_ShownAsText, ValueError):
    """The request is wrong, and nothing was started. The command exits with 2."""


class HelpRequested(_ShownAsText):
    """Carries the text that `--help` prints."""


class FatalError(_ShownAsText, RuntimeError):
    """A failure that a restart would only repeat. It ends the program at once."""


class EnvironmentFault(FatalError):
    """An environment returned something that contradicts what it declared."""


class CallError(_ShownAsText, RuntimeError):
    """A call through a handle got no answer: the node is gone or the deadline passed."""


class NodeError(RuntimeError):
    """A node failed, and the program ended because of it."""

    def __init__(self, node: str, details: str) -> None:
        super().__init__(node, details)
        self.node = node
        self.details = details

    def __str__(self) -> str:
        return escape_controls(f"Node '{self.node}' failed:\n{self.details.rstrip()}")


@contextlib.contextmanager
def blaming(flag: str) -> Iterator[None]:
    """Puts an error down to the flag whose value led to it, in place of the one that it names."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{flag}: " + re.sub(r"^--(\w+: )?", "", str(error))) from error


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the closest known word, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]}?" if close else ""


def listing(names: Iterable[object]) -> str:
    """Joins names for a message. Of many names, or of a long one, it shows the two ends."""
    texts, half = list(map(str, names)), _NAME_LENGTH // 2
    if (hidden := len(texts) - _LISTED_FIRST - _LISTED_LAST) > 1:
        texts[_LISTED_FIRST:-_LISTED_LAST] = [f"({hidden:,} more)"]
    return ", ".join(x if len(x) <= _NAME_LENGTH else f"{x[:half]}...{x[-half:]}" for x in texts)


def require_known(task: str, known: Iterable[str], suite: str) -> None:
    if task not in (known := list(known)):
        raise UsageError(f"--env: {suite} has no task '{task}'.{suggestion(task, known)}")


def import_extra(module: str, extra: str) -> Any:
    """Imports a module that one of the package's extras brings."""
    try:
        with printing_to(io.StringIO()):  # Some greet, or list what they lack.
            return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"This needs {module.partition('.')[0]} ({error}). "
            f"Get it with: pip install 'mava-like[{extra}]'"
        ) from error


def install_hint(error: BaseException | None) -> str:
    """Returns a sentence with the command that installs the module whose lack caused `error`."""
    while error and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__ or error.__context__
    provider = _PROVIDERS.get(str(getattr(error, "name", "")).lower())
    return f"\nGet it with: pip install {provider}" if provider else ""


def environment_trace(error: BaseException) -> str | None:
    """Describes an error that came from an environment, with none of this package's frames."""
    if isinstance(error, EnvironmentFault):
        return f"{error}\n"
    ours = [path for path in map(_path, traceback.extract_tb(error.__traceback__)) if path]
    if not ours or ours[-1].parts[0] != "envs":
        return None
    trace = traceback.format_list(foreign_frames(error)) + traceback.format_exception_only(error)
    return "".join(["The environment failed:\n", *trace])


def users_line(error: BaseException) -> str:
    """Names the last line outside any package that an error passed through, to begin a sentence."""
    frames = [frame for frame in foreign_frames(error) if "site-packages" not in frame.filename]
    return f" In {frames[-1].filename}, line {frames[-1].lineno}:" if frames else ""


def foreign_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The end of a traceback, from where it last leaves this package."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return list(itertools.takewhile(lambda frame: not _path(frame), frames))[::-1]


def _path(frame: traceback.FrameSummary) -> Path | None:
    path, package = Path(frame.filename), Path(__file__).parent
    return path.relative_to(package) if path.is_relative_to(package) else None
