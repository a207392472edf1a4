"""The process of one run of a sweep. It reads its experiment from standard input."""

import dataclasses
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import types
from pathlib import Path
from typing import Any

from mava_like.errors import FatalError, NodeError, UsageError, environment_trace
from mava_like.graph.status import LaunchResult
from mava_like.host.appending import print_to_log, redirect_output
from mava_like.host.console import show_log_messages

LOG = Path("logs", "launcher.log")
_WRITERS = "metrics", "checkpointer"  # These nodes stay where the study's folder is.


class OutputToRunFolder:
    """An observer. A run's folder must hold no file before its launch has claimed it."""

    def __init__(self, run_dir: Path) -> None:
        self._path = run_dir / LOG

    def start(self, launcher: str) -> None:
        self._path.parent.mkdir(exist_ok=True)
        redirect_output(self._path)
        print_to_log()

    def update(self, status: LaunchResult) -> None:
        pass

    def finish(self, status: LaunchResult) -> None:
        pass


def _end_with(sweep: int) -> None:
    """A killed sweep takes its runs along, as a killed `train` does. Their guardians end the nodes."""
    while os.getppid() == sweep:
        time.sleep(0.1)
    os.killpg(0, signal.SIGKILL)


def _stand_in_for(script: str | None, experiment: Any) -> None:
    """A class of the user's script arrives by value. config.json should still say where it is from."""
    module = types.ModuleType("__main__")
    module.__file__ = script
    for value in vars(experiment).values():
        if getattr(value, "__module__", None) == "__main__" and hasattr(value, "__name__"):
            setattr(module, value.__name__, value)
    sys.modules["__main__"] = module


def set_up() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The sweep's way to stop it, under `nohup` too.
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()


def read_order(order: bytes) -> tuple[Any, int | None]:
    """Returns the experiment of `Job.order`, and the step at which to pause."""
    script, pause_at, experiment = pickle.loads(order)
    _stand_in_for(script, experiment := pickle.loads(experiment))
    return experiment, pause_at


def described(error: Exception) -> str:
    if isinstance(error, UsageError | FatalError | NodeError):
        return str(error)
    return environment_trace(error) or "".join(traceback.format_exception(error))


def _train() -> int:
    machine, threads, order = pickle.load(sys.stdin.buffer)
    experiment, pause_at = read_order(order)
    # Imported late, so that the sweep is watched and signals are heard while JAX loads.
    from mava_like.experiment.planning import make_plan
    from mava_like.experiment.wiring import wire
    from mava_like.launchers import launch
    from mava_like.launchers.ray.machines import keep_on

    show_log_messages()
    program = wire(dataclasses.replace(make_plan(experiment), pause_at=pause_at))
    if machine:
        keep_on(machine, program, [name for name in program.nodes if name not in _WRITERS])
    for name in program.nodes:  # A trainer would otherwise take the cores of the runs beside it.
        if name.partition("/")[0] == "trainer" and not experiment.trainer_threads:
            program.configure(
                name, threads=min(program.nodes[name].options.threads or threads, threads)
            )
    program.observers.insert(1, OutputToRunFolder(Path(experiment.run_dir)))
    return launch(program).exit_code


def _main() -> None:
    set_up()
    try:
        status = _train()
    except Exception as error:
        sys.exit(described(error))
    if status:  # All is saved. Python would still wait, as for an abandoned compilation.
        os._exit(status)


if __name__ == "__main__":
    _main()
