"""What several test files need: commands as real processes, and experience from a real executor."""

import contextlib
import dataclasses
import functools
import importlib.util
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest

from mava_like import Counter, Experiment, VariableClient, VariableSource
from mava_like.compute.acting import blank_carry, decide
from mava_like.compute.compilation import compiled
from mava_like.compute.evaluation import EvaluationLoop
from mava_like.experiment.planning import make_plan
from mava_like.nodes.executor import CentralPolicy, Executor
from mava_like.nodes.inference import Inference, LocalPolicy
from mava_like.nodes.scanning_executor import ScanningExecutor
from mava_like.nodes.variable import Variable
from mava_like.replay import saved
from mava_like.replay.service import Replay
from mava_like.replay.shards import Route
from mava_like.rollout.game import Game
from mava_like.rollout.query import LONE, Query, pack_context
from mava_like.runs.checkpoints import CheckpointFolder
from mava_like.runs.folder import read_status
from mava_like.runs.metrics import read_records
from mava_like.runs.replay_parts import read_parts

ROOT = Path(__file__).parent.parent
FIXTURES = Path(__file__).with_name("fixtures")
TOYS = Path(__file__).with_name("toys.py")
TOY_FLAGS = (f"--system={TOYS}:Ticker", f"--env={TOYS}:Clock")
_TAG = "MAVA_LIKE_TEST_COMMAND"


def released_run(name):
    """The oldest run folder of this name."""
    return min(FIXTURES.glob(f"format_*/{name}"))


def needs(module):
    """Skips the test without importing the module, which the product may have to prepare for."""
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed")


def toy_experiment(run_dir, **settings):
    base = {"system": f"{TOYS}:Ticker", "env": f"{TOYS}:Clock", "launcher": "inline"}
    return Experiment(run_dir=run_dir, **base | settings)


def records(run_dir, source):
    return [record for record in read_records(Path(run_dir)) if record["source"] == source]


def checked_policy_lags(run_dir):
    """The lags of a `Ticker` on a queue, checked against the weights that really acted.

    No single lag has a bound: while one executor is held up, the others feed the trainer.
    """
    trainer = records(run_dir, "trainer")
    lags = [record["policy_lag"] for record in trainer]
    assert lags == pytest.approx([r["ticks"] - 1 - r["acted_ticks"] for r in trainer], abs=1e-3)
    assert min(lags) >= 0
    return lags


def status(run_dir):
    content = read_status(Path(run_dir))
    return content | {"nodes": {node["name"]: node for node in content["nodes"]}}


def eventually(condition, seconds=150.0):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return result


class Command:
    """`mava-like ARGUMENTS`, or a script, in a session of its own and a folder outside the checkout."""

    def __init__(self, folder, *arguments, script=None, prefix=(), env=None):
        self._tag = uuid.uuid4().hex
        self._paths = [folder / f"{self._tag}.{stream}" for stream in ("out", "err")]
        program = [str(script)] if script else ["-m", "mava_like"]
        with self._paths[0].open("w") as out, self._paths[1].open("w") as err:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, *program, *map(str, arguments)],
                cwd=folder,
                env={**os.environ, **(env or {}), _TAG: self._tag},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def out(self):
        return self._paths[0].read_text()

    @property
    def err(self):
        return self._paths[1].read_text()

    def wait_for(self, condition):
        def check():
            ended = self.process.poll() is not None
            result = condition()
            assert result or not ended, self.err
            return result

        return eventually(check)

    def finish(self, expected=0, seconds=200):
        assert self.process.wait(seconds) == expected, self.err
        eventually(lambda: not self.processes(), 5)
        return self

    def processes(self):
        """Every living process that this command started, directly or not."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(_TAG) == self._tag:
                    found.append(process)
        return found

    def end(self):
        self.process.kill()
        self.process.wait()
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()


class _Discard:
    def write(self, *arguments):
        pass


class LonePlan:
    """The plan of a run without teams, with short ways to its one learner."""

    def __init__(self, experiment):
        self._plan = plan = make_plan(experiment)
        self.system, self.learner = plan.policy.systems[LONE], plan.spec.learners[LONE]
        self.table, self.environment = self.learner.table, plan.spec.game.environment

    def __getattr__(self, name):
        return getattr(self._plan, name)

    def evaluate(self, params, episodes, counts=None):
        loop = EvaluationLoop(self.policy, Game(self.environment), 2)
        return loop.play(params, counts or {}, episodes, 0)


class Actor:
    """Calls a system's policy step after step, and keeps its carry."""

    def __init__(self, system, num_envs, evaluation):
        self.carry, self._calls = blank_carry(system, num_envs), 0
        self._decide = jax.jit(functools.partial(decide, system, evaluation))

    def act(self, params, observation, first):
        self._calls += 1
        query = Query(self.carry, observation, first, np.uint32([0, self._calls]), pack_context({}))
        self.carry = self._decide(params, query).next_carry


def lone_executor(plan, state, replay, num_envs, central=False, num_executors=1):
    """An executor outside any program, whose services are plain objects."""
    source = VariableSource()
    source.publish(Variable(plan.system.policy(state), 0))
    policy = plan.policy, lambda: VariableClient(source, update_period=0)
    return (ScanningExecutor if plan.spec.game.is_traceable else Executor)(
        plan.spec,
        make_policy=lambda: (
            CentralPolicy(Inference(*policy, 2)) if central else LocalPolicy(*policy)
        ),
        make_matchmaker=None,
        routes={LONE: Route.of([replay], 0, num_executors, num_envs)},
        counter=Counter(),
        metrics=_Discard(),
        index=0,
        num_executors=num_executors,
        num_envs=num_envs,
        num_splits=1,
        log_interval=1000,
        limits={},
    )


def collect(system, env, sequences, num_envs=2, central=False, **settings):
    """Returns the plan, the system's first state, and the first sequences that an executor writes."""
    plan = LonePlan(Experiment(system=system, env=env, launcher="inline", **settings))
    state = compiled(plan.system.init, "once")(np.zeros(2, np.uint32))
    # The sample is never finished, so its size must leave the executor wanted for long enough.
    sizes = {
        "capacity": 10_000,
        "sample_size": sequences,
        "min_size": 1,
        "samples_per_insert": None,
    }
    replay, layout = Replay(dataclasses.replace(plan.table, **sizes)), plan.learner.layout
    executor = lone_executor(plan, state, replay, num_envs, central)
    while replay.size() < sequences:
        executor.step()
    executor.close()
    weight = np.ones(sequences, np.float32)
    if plan.table.kind.reads_once:
        return plan, state, layout.unpack(replay.sample().columns[0], weight)
    columns = sequences_in([replay.export(0, sequences)], plan.table.rows)
    return plan, state, layout.batch(columns, weight)


def sequences_in(parts, rows):
    """Returns the columns of the sequences in parts of saved replay."""
    tables = [saved.table_of(part, rows) for part in parts]
    for table in tables:  # A table's last slots are its padding, which a part leaves out.
        padding = rows.blank_entries()
        padding[0] += [len(ring.previous) for ring in table.rings[1:]]
        for ring, blank in zip(table.rings, padding, strict=True):
            ring.columns = [
                np.concatenate([x, [y]]) for x, y in zip(ring.columns, blank, strict=True)
            ]
            ring.previous = np.append(ring.previous, len(ring.previous))
    columns = (table.take(table.last, table.padded) for table in tables)
    return [np.concatenate(each) for each in zip(*columns, strict=True)]


def as_bytes(columns):
    """Returns each sequence as one value."""
    return [
        b"".join(x.tobytes() for x in each) for each in zip(*map(np.asarray, columns), strict=True)
    ]


def saved_sequences(run_dir, learner=""):
    """Returns those of the latest checkpoint, each as bytes."""
    table = make_plan(Experiment.from_run(run_dir)).spec.learners[learner].table
    parts = read_parts(CheckpointFolder(run_dir / "checkpoints").latest(), learner, table)
    return as_bytes(sequences_in(parts, table.rows))
