"""The contract that every launcher keeps."""

import os
import signal
import threading
import time

import numpy as np
import psutil
import pytest

from mava_like import (
    DONE,
    CallError,
    NodeError,
    Program,
    UsageError,
    VariableSource,
    launch,
    sleep,
    stop_program,
    with_deadline,
)
from mava_like.graph import runtime
from mava_like.launchers import choose_launcher, guardian, is_installed
from mava_like.launchers.ray import _connected
from mava_like.nodes.variable import Variable


@pytest.fixture(scope="module", autouse=True)
def one_ray_for_all():
    """Starting a Ray for each test would take most of this file's time."""
    with guardian.guard() as (mark, folder), _connected(None, mark, folder, lambda: False):
        yield


class Box:
    def __init__(self):
        self._items = []

    @property
    def never_evaluated(self):
        raise AssertionError

    def put(self, item):
        before = list(self._items)
        time.sleep(0.002)  # Loses an item unless calls take turns.
        self._items = [*before, item]

    def apply(self, function, value):
        return function(value)

    def variable(self, name):
        return os.environ.get(name)

    def close(self):
        return self._items


class Once:
    """Calls a function in its only step, and gives the result at the end."""

    def __init__(self, function):
        self._function = function
        self._result = None

    def step(self):
        self._result = self._function()
        return DONE

    def close(self):
        return self._result


@pytest.mark.slow
def test_calls_carry_arrays_lambdas_classes_and_exceptions(launcher):
    class Local(Exception):
        pass

    def throw(text):
        raise Local(text)

    def work():
        try:
            box.apply(throw, "from afar")
        except Local as error:
            caught = str(error)
        doubled = box.apply(lambda x: 2 * x, np.arange(300_000.0))
        return doubled[-1], caught, box.variable("COLOUR"), os.environ.get("COLOUR"), os.getpid()

    program = Program()
    box = program.add("box", Box)
    program.configure("box", env={"COLOUR": "red"})
    program.add("worker", Once, work)
    result = launch(program, launcher)
    *values, pid = result.results["worker"]
    assert values == [599_998.0, "from afar", "red", None]
    assert (result.state, result.exit_code, result.reason) == ("finished", 0, "every node is done")
    assert pid == result.nodes["worker"].pid
    assert (pid == os.getpid()) == (launcher == "inline")


def test_more_nodes_than_cores_all_run_and_their_calls_take_turns(launcher):
    program = Program()
    box = program.add("box", Box)
    count = min(os.cpu_count() + 1, 6)
    for index in range(count):
        program.add(f"writer/{index}", Once, lambda i=index: [box.put(i) for _ in range(50)])
    assert sorted(launch(program, launcher).results["box"]) == sorted([*range(count)] * 50)


def test_a_long_sleep_wakes_on_stop_and_callers_close_before_their_services(
    inline_or_default_launcher,
):
    class Sleeper:
        def step(self):
            box.put("asleep")
            sleep(3600)
            box.put("overslept")

        def close(self):
            time.sleep(0.3)
            box.put(time.time())

    class Stopper:
        def step(self):
            sleep(0.05)
            if box.count():
                box.put(time.time())
                stop_program("enough")
                return DONE

    class CountingBox(Box):
        def count(self):
            return len(self._items)

    program = Program()
    box = program.add("box", CountingBox)
    program.add("sleeper", Sleeper)
    program.add("stopper", Stopper)
    handler = signal.getsignal(signal.SIGTERM)
    result = launch(program, inline_or_default_launcher)
    asleep, stopped, closed = result.results["box"]
    assert (asleep, result.reason) == ("asleep", "enough")
    assert closed - stopped < 3
    assert signal.getsignal(signal.SIGTERM) is handler


def test_an_exception_ends_the_program_with_its_name_and_traceback(launcher, tmp_path):
    class Witness:
        def step(self):
            (tmp_path / "pid").write_text(str(os.getpid()))
            sleep(3600)

        def close(self):
            (tmp_path / "closed").touch()

    def divide_by_zero():
        while not (tmp_path / "pid").exists():
            sleep(0.05)
        return 1 / 0

    program = Program()
    program.add("witness", Witness)
    program.add("broken", Once, divide_by_zero)
    with pytest.raises(
        NodeError, match=r"(?s)'broken'.*divide_by_zero.*ZeroDivisionError"
    ) as caught:
        launch(program, launcher)
    assert caught.value.node == "broken"
    assert (tmp_path / "closed").exists()
    if launcher != "inline":
        with pytest.raises(psutil.NoSuchProcess):
            for _ in range(50):
                if psutil.Process(int((tmp_path / "pid").read_text())).status() == "zombie":
                    raise psutil.NoSuchProcess(0)
                time.sleep(0.1)


def test_a_node_restarts_up_to_the_limit(inline_or_default_launcher, tmp_path):
    def fail():
        with (tmp_path / "lives").open("a") as file:
            file.write("x")
        raise ValueError("again")

    program = Program(max_restarts=1)
    program.add("flaky", Once, fail)
    program.configure("flaky", restart="node")
    with pytest.raises(NodeError, match="again"):
        launch(program, inline_or_default_launcher)
    assert (tmp_path / "lives").read_text() == "xx"


@pytest.mark.slow
def test_after_a_restart_of_the_program_a_node_still_has_time_to_close(
    inline_or_default_launcher, tmp_path
):
    class Witness:
        def step(self):
            (tmp_path / str(runtime.current().incarnation)).touch()
            sleep(3600)

        def close(self):
            return "closed"

    def fail_once():
        life = runtime.current().incarnation
        while not (tmp_path / str(life)).exists():
            sleep(0.05)
        sleep(2)  # Longer than a node may take to leave its step.
        if not life:
            raise ValueError("once")
        stop_program()

    program = Program()
    program.add("witness", Witness)
    program.add("flaky", Once, fail_once)
    program.configure("flaky", restart="program")
    assert launch(program, inline_or_default_launcher).results == {"witness": "closed"}


def test_max_seconds_ends_a_program_of_services(inline_or_default_launcher):
    program = Program(max_seconds=0.2)
    program.add("box", Box)
    result = launch(program, inline_or_default_launcher)
    assert (result.state, result.results) == ("finished", {"box": []})


def test_deadlines_and_a_service_that_dies_and_returns(process_launcher):
    def work():
        first = box.apply(lambda _: os.getpid(), None)
        try:
            with_deadline(box, 0.2).apply(time.sleep, 1.0)
        except CallError:
            os.kill(first, signal.SIGKILL)
        return first != box.apply(lambda _: os.getpid(), None), box.variable("CUDA_VISIBLE_DEVICES")

    program = Program()
    box = program.add("box", Box)
    program.configure("box", restart="node")
    program.add("worker", Once, work)
    result = launch(program, process_launcher)
    assert result.results["worker"] == (True, "")
    assert result.nodes["box"].restarts == 1


def test_a_node_that_ignores_the_stop_is_ended(process_launcher, tmp_path):
    def ignore():
        print("a line for the log")
        stop_program()
        time.sleep(3600)

    program = Program(log_dir=tmp_path)
    program.add("deaf", Once, ignore)
    assert launch(program, process_launcher).state == "finished"
    assert "a line for the log" in (tmp_path / "deaf.log").read_text()


def test_no_thread_of_the_launcher_outlives_a_launch(process_launcher):
    """One that is still inside courier when Python exits aborts the process."""

    def freeze():
        stop_program()
        runtime.current().sleep(3600)  # Until the launcher has heard, and ordered the stop.
        os.kill(os.getpid(), signal.SIGSTOP)

    program = Program()
    program.add("frozen", Once, freeze)
    launch(program, process_launcher)
    assert not [thread for thread in threading.enumerate() if thread.name == "watch frozen"]


@pytest.mark.slow
def test_a_node_can_run_ray_tasks_with_a_runtime_env():
    def work():
        import ray

        task = ray.remote(num_cpus=0, runtime_env={"env_vars": {"WORD": "given"}})
        return ray.get(task(lambda: os.environ["WORD"]).remote())

    program = Program()
    program.add("worker", Once, work)
    assert launch(program, "ray").results["worker"] == "given"


def test_a_missing_gpu_is_named(process_launcher):
    program = Program()
    program.add("box", Box)
    program.configure("box", device="gpu", num_devices=64)
    with pytest.raises(UsageError, match=r"'box' needs .*GPU"):
        launch(program, process_launcher)


def test_auto_takes_what_is_there_and_a_missing_launcher_says_how_to_get_it():
    assert choose_launcher("auto") == ("launchpad" if is_installed("launchpad") else "ray")
    assert choose_launcher("auto", "head:6379") == "ray"
    if not is_installed("launchpad"):
        with pytest.raises(UsageError, match=r"Python 3\.10"):
            choose_launcher("launchpad")


class CountedVariable(Variable):
    pickled = 0

    def __reduce__(self):
        CountedVariable.pickled += 1
        return super().__reduce__()


class CountingSource(VariableSource):
    def renew(self, version):
        self.publish(CountedVariable(np.full(2**18, version, np.float32), version))

    def close(self):
        return CountedVariable.pickled


class Fetcher:
    def __init__(self, source):
        self._source, self._variables = source, []

    def step(self):
        for version in range(6):
            self._source.renew(version)
            self._variables += [self._source.fetch("policy", None) for _ in range(5)]
        return DONE

    def close(self):
        """The oldest have long left the source."""
        return [(each.version, *np.unique(each.value).tolist()) for each in self._variables]


def test_large_weights_leave_their_source_once_however_often_they_are_fetched(process_launcher):
    program = Program()
    program.add("fetcher", Fetcher, program.add("source", CountingSource))
    results = launch(program, process_launcher).results
    assert results["fetcher"] == [(version, version) for version in range(6) for _ in range(5)]
    assert results["source"] == 6


@pytest.mark.slow
def test_a_slow_start_does_not_count_towards_the_first_steps_silence(default_launcher):
    class SlowStarter(Once):
        def __init__(self):
            super().__init__(lambda: time.sleep(0.7))
            time.sleep(3.5)

    program = Program(stall_seconds=3)
    program.add("slow", SlowStarter)
    assert launch(program, default_launcher).state == "finished"
