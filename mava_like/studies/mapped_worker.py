"""The process of a sweep's mapped runs. Its standard input is a connection to the sweep.

The sweep first sends the mapped settings and the width. Then `(name, order)` starts a run and
`(name, None)` stops it. When a run ends, this process sends its name, exit status and error.
"""

import contextlib
import dataclasses
import os
import queue
import signal
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mava_like.host.appending import print_to_log, redirect_output
from mava_like.host.console import show, show_log_messages
from mava_like.launchers import guardian, signals
from mava_like.launchers.together import Launch
from mava_like.studies import worker

if TYPE_CHECKING:
    from mava_like.experiment.plan import Plan

_STOPPED = 128 + signal.SIGHUP


@dataclasses.dataclass
class _Run:
    launch: Launch
    log: Path
    row: int


class _Worker:
    def __init__(self, connection: Connection, guard_mark: str) -> None:
        self._connection, self._guard_mark = connection, guard_mark
        self._mapped, self._width = connection.recv()
        self._orders = queue.SimpleQueue[tuple[str, bytes]]()
        self._runs: dict[str, _Run] = {}
        self._unwanted, self._is_signalled = set[str](), False
        self._model: Plan | None = None
        self._first_output = os.dup(2)
        threading.Thread(target=self._listen, daemon=True).start()

    def serve(self) -> None:
        while self._runs or not self._is_signalled:
            while not self._runs or not self._orders.empty():
                name, order = self._orders.get()
                self._attempt(name, lambda name=name, order=order: self._begin(name, order))
            for name, run in list(self._runs.items()):
                self._attempt(name, lambda run=run: self._give_turn(run))

    def stop_all(self, number: int) -> None:
        self._is_signalled = True
        if not self._runs:  # Nothing needs saving.
            os._exit(128 + number)
        for run in list(self._runs.values()):
            run.launch.stop()

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                name, order = self._connection.recv()
                if order:
                    self._unwanted.discard(name)
                    self._orders.put((name, order))
                    continue
                self._unwanted.add(name)
                if run := self._runs.get(name):
                    run.launch.stop()

    def _attempt(self, name: str, work: Any) -> None:
        """`work` returns an exit status if the run has ended. A failure ends only that run."""
        try:
            code, error = work(), ""
        except Exception as failure:
            code, error = 1, worker.described(failure)
            if name in self._runs:
                show(f"{error}\n")
        if code is not None:
            self._runs.pop(name, None)
            for stream in (1, 2):
                os.dup2(self._first_output, stream)
            self._connection.send((name, code, error))

    def _begin(self, name: str, order: bytes) -> int | None:
        # Imported late, so that the sweep is watched and signals are heard while JAX loads.
        from mava_like.experiment.wiring import wire

        if name in self._unwanted:
            return _STOPPED
        row = min(set(range(self._width)) - {run.row for run in self._runs.values()})
        experiment, pause_at = worker.read_order(order)
        plan = dataclasses.replace(self._plan(experiment, row), pause_at=pause_at)
        program = wire(plan)
        program.observers.insert(1, worker.OutputToRunFolder(plan.run_dir))
        launch = Launch(program, self._guard_mark)
        self._runs[name] = _Run(launch, plan.run_dir / worker.LOG, row)
        if self._is_signalled or name in self._unwanted:
            launch.stop()
        return None

    def _plan(self, experiment: Any, row: int) -> "Plan":
        from mava_like.compute.compilation import SharedCode
        from mava_like.experiment.mapping import map_settings
        from mava_like.experiment.planning import make_plan, plan_like

        if not (plan := self._model and plan_like(self._model, experiment)):
            plan = dataclasses.replace(
                make_plan(experiment), code=SharedCode(self._width, is_shared=True)
            )
            map_settings(plan, self._mapped)
            self._model = plan
        return dataclasses.replace(plan, code=dataclasses.replace(plan.code, row=row))

    def _give_turn(self, run: _Run) -> int | None:
        if self._width > 1:
            with contextlib.suppress(OSError):  # Before its first turn, a run has no folder.
                redirect_output(run.log)
        result = run.launch.take_turn()
        return result.exit_code if result else None


def _main() -> None:
    worker.set_up()
    connection = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    print_to_log()
    show_log_messages()
    with guardian.guard() as (mark, _):
        serving = _Worker(connection, mark)
        with signals.handling(serving.stop_all, lambda: os._exit(_STOPPED)):
            serving.serve()
    os._exit(_STOPPED)  # Python would wait for an abandoned compilation.


if __name__ == "__main__":
    _main()
