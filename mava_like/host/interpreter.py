"""Starts Python processes that import from exactly where this one does.

`python -c` and `python -m` look in the current folder first. A `random.py` there would replace
Python's own, and a clone of this project would replace the installed package. So a new process runs
this file, which takes over its parent's import path and then runs the script that was asked for.
"""

import gc
import json
import os
import runpy
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

# Not PYTHONPATH, which would also reach the other Pythons that an environment starts.
_IMPORT_PATH = "MAVA_LIKE_IMPORT_PATH"


def import_path() -> list[str]:
    """Returns `sys.path` in a form that holds from any working directory."""
    path, package = [os.path.abspath(entry) for entry in sys.path], Path(__file__).parents[1]
    # An editable install is looked for last, so a copy in a folder that was added later would win.
    found = PathFinder.find_spec(package.name, path)
    is_shadowed = found and found.origin != str(package / "__init__.py")
    return [str(package.parent), *path] if is_shadowed else path


def collect_less_often() -> None:
    """Importing and tracing make millions of objects that last, and each collection would walk them."""
    gc.set_threshold(50_000, 20, 20)


def start(
    script: str, arguments: Sequence[str], env: Mapping[str, str], **streams: Any
) -> "subprocess.Popen[bytes]":
    """Runs a script in a session of its own, so that a terminal's Ctrl-C reaches only its parent."""
    return subprocess.Popen(
        [sys.executable, __file__, script, *arguments],
        env={**env, _IMPORT_PATH: json.dumps(import_path())},
        start_new_session=True,
        **streams,
    )


if __name__ == "__main__":
    sys.path[:] = json.loads(os.environ.pop(_IMPORT_PATH))
    del sys.argv[0]
    collect_less_often()
    runpy.run_path(sys.argv[0], run_name="__main__")
