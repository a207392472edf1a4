"""What the benchmarks share: a training run in the background, watched through its folder."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import psutil

from mava_like.runs.folder import read_status


def slow_cartpole(seconds: float) -> gymnasium.Env[Any, Any]:
    """CartPole that sleeps at each step, which sets a run's pace on any machine."""

    def wait(reward: Any) -> Any:
        time.sleep(seconds)
        return reward

    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), wait)


def slow_cartpole_flags(seconds: float) -> list[str]:
    return [f"--env={__file__}:slow_cartpole", f'--env_kwargs={{"seconds": {seconds}}}']


def command(*arguments: str) -> str:
    """Runs `mava-like` to its end, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-m", "mava_like", *arguments], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"mava-like {' '.join(arguments)} failed:\n{done.stderr}")
    return done.stdout


def _marks(name: str) -> tuple[str, str]:
    return f"<!-- {name} -->", f"<!-- end of {name} -->"


def read_table(page: Path, name: str = "table") -> list[str]:
    begin, end = _marks(name)
    return page.read_text().partition(begin)[2].partition(end)[0].strip().splitlines()


def replace_table(page: Path, lines: Sequence[str], name: str = "table") -> None:
    """Writes the lines between a docs page's two marks, or at its end if it has none yet."""
    begin, end = _marks(name)
    before, found, rest = page.read_text().partition(begin)
    before, after = (before, rest.partition(end)[2]) if found else (before + "\n", "\n")
    page.write_text("\n".join([before + begin, *lines, end + after]))


def of_all(process: psutil.Process, measure: Callable[[psutil.Process], float]) -> float:
    """Adds up a measure over a process and all that it started."""
    total = 0.0
    for each in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += measure(each)
    return total


def megabytes(process: psutil.Process) -> float:
    return of_all(process, lambda each: each.memory_full_info().pss / 1e6)


def own_megabytes(pid: int | str = "self") -> float:
    """A process's share of the memory that no file backs, which the kernel cannot take back."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    sizes = (line.split()[1] for line in lines if line.startswith(("Pss_Anon:", "Pss_Shmem:")))
    return sum(map(int, sizes)) * 1024e-6


class Run:
    def __init__(self, process: psutil.Popen, folder: Path) -> None:
        self.process = process
        self.dir = folder / "run"
        self._log = folder / "console"

    def status(self) -> dict[str, Any]:
        if self.process.poll():
            raise RuntimeError(f"The run failed:\n{self._log.read_text()}")
        return read_status(self.dir)

    def wait_for(self, condition: Callable[[dict[str, Any]], Any]) -> None:
        while not condition(self.status()):
            time.sleep(0.5)

    def wait_for_every_executor(self) -> None:
        self.wait_for(lambda status: min(executor_versions(status), default=0) > 0)


def executor_versions(status: dict[str, Any]) -> list[int]:
    nodes = [node for node in status["nodes"] if node["name"].startswith("executor/")]
    return [node.get("policy_version", 0) for node in nodes]


@contextlib.contextmanager
def training(*flags: str) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/console", "w") as console:
        command = [sys.executable, "-m", "mava_like", "train", f"--run_dir={folder}/run", *flags]
        process = psutil.Popen(command, stdout=console, stderr=subprocess.STDOUT)
        try:
            yield Run(process, Path(folder))
        finally:
            if process.poll() is None:
                process.terminate()
            process.wait()
