"""Acme's and Launchpad's own pieces, against the real packages."""

import csv

import dm_env
import numpy as np
import pytest
from support import TOYS, records, status, toy_experiment

import mava_like

acme = pytest.importorskip("acme")


@pytest.mark.slow
def test_acme_nodes_use_our_variable_source_counter_and_metrics(tmp_path):
    from acme.utils import counting, loggers

    from mava_like.acme import AcmeVariableSource

    class AcmeNode:
        def __init__(self, source, parent):
            self._source = AcmeVariableSource(source)
            self._counter = counting.Counter(parent, prefix="acme", time_delta=0)

        def step(self):
            (self._policy,) = self._source.get_variables(["policy"])
            if self._policy["ticks"] > 3:
                self._counts = self._counter.increment(steps=1)

        def close(self):
            return isinstance(self._source, acme.core.VariableSource), self._counts

    def csv_logger():
        return loggers.CSVLogger(str(tmp_path / "csv"), add_uid=False)

    experiment = toy_experiment(
        tmp_path / "run",
        launcher="launchpad",
        num_executors=1,
        limits={"acme_steps": 5},
        sinks=(csv_logger,),
    )
    program = mava_like.build_program(experiment)
    program.add("acme", AcmeNode, program.handle("variable_source"), program.handle("counter"))
    is_source, counts = mava_like.launch(program).results["acme"]
    assert is_source and isinstance(mava_like.VariableSource(), acme.core.VariableSource)
    assert counts["acme_steps"] >= 5 and counts["executor_steps"] > 0
    (path,) = (tmp_path / "csv").rglob("*.csv")
    with path.open() as file:
        logged = [
            int(row["trainer_steps"]) for row in csv.DictReader(file) if row["source"] == "trainer"
        ]
    assert logged == [record["trainer_steps"] for record in records(tmp_path / "run", "trainer")]


class Echo(dm_env.Environment):
    """Pays 1 for repeating the bit that it shows, for four steps."""

    def __init__(self):
        self._random = np.random.default_rng(0)

    def reset(self):
        self._steps = 0
        return dm_env.restart(self._show())

    def step(self, action):
        reward, self._steps = np.float64(action == self._bit), self._steps + 1
        return (dm_env.termination if self._steps == 4 else dm_env.transition)(reward, self._show())

    def _show(self):
        self._bit = self._random.integers(2)
        return {"bit": np.array([self._bit], np.float32)}

    def observation_spec(self):
        return {"bit": dm_env.specs.Array((1,), np.float32)}

    def action_spec(self):
        return dm_env.specs.DiscreteArray(2)


@pytest.mark.slow
def test_a_trained_policy_acts_in_acmes_environment_loop(tmp_path):
    from mava_like.acme import AcmeActor

    mava_like.train(
        mava_like.Experiment("ppo", Echo, launcher="inline", max_steps=8000, run_dir=tmp_path)
    )
    loop = acme.EnvironmentLoop(
        Echo(), AcmeActor(mava_like.load_policy(tmp_path)), logger=acme.utils.loggers.NoOpLogger()
    )
    assert [loop.run_episode()["episode_return"] for _ in range(5)] == [4] * 5


@pytest.mark.slow
def test_users_can_extend_and_launch_the_lp_program_themselves(start, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import time, launchpad as lp, mava_like\n"
        "from absl import app\n"
        "def watch(counter):\n"
        "    while not lp.wait_for_stop(0.2):\n"
        "        try: open('seen', 'a').write(f\"{counter.get_counts()['executor_steps']} \")\n"
        "        except Exception: pass\n"
        "def main(_):\n"
        f"    experiment = mava_like.Experiment('{TOYS}:Ticker', '{TOYS}:Clock',\n"
        "        max_steps=20000, num_executors=1, run_dir='run')\n"
        "    program = mava_like.to_launchpad(mava_like.build_program(experiment))\n"
        "    assert isinstance(program, lp.Program)\n"
        "    (counter,) = program.groups['counter']\n"
        "    handle = counter.create_handle()\n"
        "    handle.set_client_kwargs(call_timeout=1)\n"
        "    program.add_node(lp.PyNode(watch, handle), label='watch')\n"
        "    lp.launch(program, 'local_mp', terminal='current_terminal')\n"
        "app.run(main)\n"
    )
    start(script=script).finish()
    assert status(tmp_path / "run")["state"] == "finished"
    assert max(map(int, (tmp_path / "seen").read_text().split())) > 0
    assert start("evaluate", "--run_dir=run").finish().out.startswith("Return 5.00")
