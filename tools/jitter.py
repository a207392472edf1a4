"""Runs a command while pausing its processes at random, as a busy machine does.

Usage: jitter.py SEED COMMAND...
"""

import contextlib
import random
import subprocess
import sys
import time

import psutil

# Under a node's `stop_seconds`, past which a run is right to end the node and warn.
LONGEST_PAUSE = 1.0


def pause(process: psutil.Process, seconds: float) -> None:
    if process.status() == psutil.STATUS_STOPPED:  # A test has frozen it on purpose.
        return
    try:
        process.suspend()
        time.sleep(seconds)
    finally:
        process.resume()


def main(seed: str, *arguments: str) -> int:
    chance = random.Random(seed)
    with subprocess.Popen(arguments) as command:
        while command.poll() is None:
            with contextlib.suppress(psutil.Error):
                if processes := psutil.Process(command.pid).children(recursive=True):
                    pause(chance.choice(processes), LONGEST_PAUSE * chance.random() ** 2)
            time.sleep(0.03)
    return command.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
