"""Ends a launch's processes, even when the launcher itself is killed.

Every process of a launch inherits a mark in its environment. That finds the ones that an
environment started too, after their parents have gone. This file also runs as a small process that
waits for the launcher to end, so it imports little else from the package.
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

from mava_like.host import interpreter, private_sockets

MARK = "MAVA_LIKE_LAUNCH"


def kill_marked(mark: str) -> None:
    """Kills every process whose mark starts with `mark`, with its children and its group."""
    for _ in range(50):  # Again, for what was forked meanwhile, until all have really gone.
        found = [process for process in psutil.process_iter() if _has_mark(process, mark)]
        if not found:
            return
        for process in list(found):
            with contextlib.suppress(psutil.Error):
                found += process.children(recursive=True)
        for process in found:
            with contextlib.suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) == process.pid:
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
        time.sleep(0.02)


def mark_for(launch_mark: str, node: str, incarnation: int) -> str:
    """Returns the mark of a node's next life, after ending what its last life left running."""
    if incarnation:
        kill_marked(f"{launch_mark}{node}#{incarnation - 1}/")
    return f"{launch_mark}{node}#{incarnation}/"


def _has_mark(process: psutil.Process, mark: str) -> bool:
    try:
        return process.environ().get(MARK, "").startswith(mark)
    except (psutil.Error, OSError):
        return False


def private_folder() -> Path:
    """Makes a temporary folder that no other user can enter, under a name that none can foresee."""
    return Path(tempfile.mkdtemp(prefix="mava", dir=private_sockets.short_temp_dir()))


@contextlib.contextmanager
def guard() -> Iterator[tuple[str, Path]]:
    """Gives a launch its mark and a private temporary folder, and removes all of it afterwards."""
    folder, mark = private_folder(), f"{uuid.uuid4().hex}/"
    guardian = interpreter.start(
        __file__,
        [mark, str(folder), str(os.getpid())],
        # Not marked as part of an outer launch, which it must outlive to clean up.
        {key: value for key, value in os.environ.items() if key != MARK},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
    )
    try:
        yield mark, folder
    finally:
        guardian.communicate(b"\n")


def _watch_launcher(mark: str, folder: str, launcher: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # The pipe alone would stay open if the launcher had forked.
    while os.getppid() == launcher and not select.select([sys.stdin], [], [], 0.2)[0]:
        pass
    kill_marked(mark)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch_launcher(sys.argv[1], sys.argv[2], int(sys.argv[3]))
