"""The command and the launch scripts, as users run them."""

import dataclasses
import json
import os
import pty
import re
import runpy
import subprocess
import sys

import pytest
from support import ROOT, TOY_FLAGS, records, released_run, status

import mava_like
from mava_like import UsageError
from mava_like.cli import policies, training
from mava_like.cli.experiment_flags import read_experiment
from mava_like.errors import HelpRequested
from mava_like.experiment.planning import make_plan
from mava_like.settings import build_with_schedules
from mava_like.systems import BUILT_IN, find_system


@pytest.mark.slow
def test_ppo_learns_in_separate_processes_then_evaluates_and_resumes(
    default_launcher, start, tmp_path, capsys, messages
):
    run_dir = tmp_path / "my run"
    command = start(
        "train",
        "--env=CartPole-v1",
        f"--launcher={default_launcher}",
        "--num_executors=2",
        "--max_steps=3e4",
        f"--run_dir={run_dir}",
    ).finish()
    assert command.out == ""
    ours = r"Training |Launcher: |\d:\d\d:\d\d \| |Finished |[\d,]+ steps, |Bottleneck: |To \w+: "
    assert all(re.match(ours, line) for line in command.err.splitlines()), command.err
    assert f"evaluate --run_dir='{run_dir}'" in command.err
    # The last executor's record is no measure: one that starts late has ended only short episodes.
    untrained = records(run_dir, "executor")[0]["mean_return"]
    assert records(run_dir, "evaluator")[-1]["mean_return"] > 3 * untrained

    policies.evaluate(["--run_dir", str(run_dir), "--checkpoint=best", "--episodes=3", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result.keys() == {
        "episodes",
        "mean_return",
        "std_return",
        "agent_returns",
        "returns",
        "episode_length",
    }
    assert result["episodes"] == 3 and result["mean_return"] > 100

    before = status(run_dir)["counts"]
    assert training.train([f"--run_dir={run_dir}", "--launcher=inline", "--max_steps=36_000"]) == 0
    assert f"Resuming from the checkpoint at {before['executor_steps']:,} steps" in messages.text
    assert status(run_dir)["counts"]["trainer_steps"] > before["trainer_steps"]


def test_a_script_with_its_own_classes_runs_its_own_graphs_in_turn(
    process_launcher, start, tmp_path
):
    script = tmp_path / "script.py"
    script.write_text(
        "import mava_like\n"
        "class Point:\n"
        "    def __init__(self, x): self.x = x\n"
        "class Maker:\n"
        "    def make(self, x): return Point(x)\n"
        "class User:\n"
        "    def __init__(self, maker, scale): self.point = maker.make(scale(2))\n"
        "    def run(self): pass\n"
        "    def close(self): return self.point\n"
        "for factor in (3, 4):\n"
        "    program = mava_like.Program()\n"
        "    program.add('user', User, program.add('maker', Maker), lambda x: factor * x)\n"
        f"    print(mava_like.launch(program, '{process_launcher}').results['user'].x)\n"
    )
    assert start("--a_foreign_flag", script=script).finish().out.split() == ["6", "8"]


@pytest.mark.slow
def test_the_script_with_a_node_of_its_own(start, tmp_path):
    arguments = "--launcher=inline", "--max_steps=6000", "--probe_seconds=0.1", "--run_dir=run"
    start(*arguments, script=ROOT / "launch" / "custom_node.py").finish()
    assert records(tmp_path / "run", "probe")[0]["weight_norm"] > 0


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_system_has_a_launch_script_that_fits_its_environment(name, monkeypatch, tmp_path):
    if name in ("bc", "implicit_q"):
        pytest.importorskip("minari")
        monkeypatch.chdir(tmp_path)
        mava_like.record("random", "data/cartpole", 1, "CartPole-v1")
    if module := {"dmpo": "dm_control", "appo": "vizdoom", "alphazero": "pgx"}.get(name):
        pytest.importorskip(module)
    plans = []

    def plan_only(main, **defaults):
        plans.append(make_plan(read_experiment(["--seed=4"], defaults)[0]))

    monkeypatch.setattr(mava_like, "run_script", plan_only, raising=False)
    runpy.run_path(str(ROOT / "launch" / f"train_{name}.py"), run_name="__main__")
    assert [(plan.experiment.system, plan.experiment.seed) for plan in plans] == [(name, 4)]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "launch" / "paper").iterdir()), ids=lambda path: path.stem
)
def test_the_papers_flag_files(path):
    env = "CartPole-v1" if path.stem == "r2d2" else "Pendulum-v1"
    experiment, _ = read_experiment([f"--flagfile={path}", f"--env={env}"])
    assert make_plan(experiment).experiment.system == path.stem


@pytest.mark.parametrize(
    "path", sorted((ROOT / "launch" / "tuned").glob("*.flags")), ids=lambda path: path.stem
)
def test_a_tuned_flag_file_is_complete_and_found_from_any_folder(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    experiment, _ = read_experiment([f"--flagfile=tuned:{path.stem}"])
    assert experiment == read_experiment([f"--flagfile={path}"])[0]
    assert path.stem.startswith(f"{experiment.system}-") and experiment.env and experiment.max_steps
    build_with_schedules(find_system(experiment.system).Config, experiment.system_config)


def test_an_unknown_tuned_flag_file_is_refused_with_the_list():
    with pytest.raises(
        mava_like.UsageError, match=r"no tuned:ppo-Hopper\..*ppo-Hopper-v5.*sac-Half"
    ):
        read_experiment(["--flagfile=tuned:ppo-Hopper"])


def test_json_stays_clean_when_a_library_puts_the_original_stream_back(start, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import sys, gymnasium\nsys.stdout = sys.__stdout__\nprint('Hello')\n"
        "def make():\n    return gymnasium.make('CartPole-v1')\n"
    )
    arguments = f"--run_dir={released_run('ppo')}", "--env=noisy.py:make", "--episodes=1", "--json"
    assert json.loads(start("evaluate", *arguments).finish().out)["episodes"] == 1


def test_graph_prints_the_program_and_writes_nothing(tmp_path, capsys):
    training.graph([*TOY_FLAGS, "--num_executors=3", f"--run_dir={tmp_path}/run"])
    assert re.search(
        r"executor/2 +Executor +cpu +counter, metrics, replay, variable_source",
        capsys.readouterr().out,
    )
    training.graph([*TOY_FLAGS, "--format=mermaid"])
    assert capsys.readouterr().out.startswith("flowchart LR")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--system=pppo", "Did you mean ppo"),
        ("--env=Cartpole-v1", "Did you mean CartPole-v1"),
        ("--env=missing.py:Env", "no file"),
        ("--max_step=5", "Did you mean --max_steps"),
        ("--max_steps=1.5", "--max_steps takes a whole number"),
        ("--discount=2", "--discount must be at most 1"),
        ("--learning_rate=nan", "--learning_rate takes a finite number"),
        ("--hidden_sizes=64,0", "--hidden_sizes must be at least 1"),
        ("--env_kwargs={a:1}", "--env_kwargs takes JSON"),
        ('--env_kwargs={"a":1}', "--env_kwargs=.*unexpected keyword"),
        ("--launcher=rey", "Did you mean ray"),
        ("--flagfile=missing", "cannot read"),
        ("--env=pettingzoo.classic.tictacto_v3", "Did you mean pettingzoo.classic.tictactoe_v3"),
        ("--env=vizdom/basic", "Did you mean vizdoom/basic"),
        ("--env=json:JSONEncoder", "follows no API that is supported"),
        ("--system=sac", "--system: sac needs continuous actions.*Try ppo"),
        ("--sinks=cvs", "Did you mean csv"),
        ("--num_executors=1025", "--num_executors must be at most 1,024"),
        ("--hidden_sizes=1e5,1e5", "limit is 2 GB. Lower --hidden_sizes"),
        ("--batch_size=1073741824", "limit is 2 GB. Lower --batch_size"),
        ("stray", "Unexpected argument"),
    ],
)
def test_mistakes_name_the_flag(argument, message):
    with pytest.raises(UsageError, match=message):
        training.graph(["--env=CartPole-v1", argument])


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "vizdoom", None)
    with pytest.raises(UsageError, match=r"pip install 'mava-like\[vizdoom\]'"):
        training.graph(["--env=vizdoom/basic"])


def test_wrong_use_exits_with_2_and_no_traceback(start, tmp_path):
    assert (
        start("trian")
        .finish(2)
        .err.startswith("Error: There is no command 'trian'. Did you mean train?")
    )
    with pytest.raises(UsageError, match=r"^--env is needed, for example --env=CartPole-v1\.$"):
        training.train(["--system=PPO"])
    assert "no Ray answers" in start("train", *TOY_FLAGS, "--ray_address=127.0.0.1:1").finish(2).err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flag_files_as_people_save_them(encoding, tmp_path):
    text = "--system=MAPPO \r\n\r\n# note\r\n  --max_steps=1e6\r\n--hidden_sizes=32, 16\r\n--recurrent\r\n"
    (tmp_path / "flags").write_bytes(text.encode(encoding))
    experiment, _ = read_experiment(["--flagfile", f"{tmp_path}/flags", "--env=two_step_game"])
    settings = make_plan(experiment).experiment
    assert (settings.system, settings.max_steps) == ("mappo", 10**6)
    assert (settings.system_config["hidden_sizes"], settings.system_config["recurrent"]) == (
        (32, 16),
        True,
    )


def test_flag_files_pasted_from_a_shell(tmp_path):
    lines = (
        "--env_kwargs='{\"a\": 1}' \\",
        '--run_dir "my runs"',
        "--seed = 3",
        "--stop_at_return -5",
    )
    (tmp_path / "flags").write_text("\n".join(lines))
    given, _ = read_experiment([f"--flagfile={tmp_path}/flags"])
    assert (given.env_kwargs, given.run_dir, given.seed, given.stop_at_return) == (
        {"a": 1},
        "my runs",
        3,
        -5,
    )


def test_help_lists_the_systems_own_settings():
    with pytest.raises(HelpRequested, match=r"(?s)--max_steps.*--burn_in=4"):
        training.train(["--system=r2d2", "--help"])


def test_a_terminal_gets_a_live_display(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "mava_like", "train", *TOY_FLAGS, "--launcher=inline"]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "200"}
    line = rb"steps \| [\d,]+/s \| return 5.00 .* policy lag .* left"
    process, shown = subprocess.Popen(command, cwd=tmp_path, stderr=theirs, env=env), b""
    os.close(theirs)
    try:
        while not re.search(line, re.sub(rb"\x1b\[[\d;]*m", b"", shown)):  # Without the colours.
            shown += os.read(ours, 4096)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
    assert b"\x1b[2K" in shown  # The line is erased and drawn again.


def test_help_lists_each_flag_once_and_the_common_ones_first():
    with pytest.raises(HelpRequested) as request:
        read_experiment(["--help"])
    listed = re.findall(r"^  --(\w+)", str(request.value), re.MULTILINE)
    fields = [f.name for f in dataclasses.fields(mava_like.Experiment) if f.metadata["has_flag"]]
    assert sorted(listed[: len(fields)]) == sorted(fields)
    assert {"system", "env", "run_dir", "max_steps", "seed"} <= set(listed[:10])


@pytest.mark.slow
def test_an_escape_character_stays_text_in_progress_results_and_errors(start, tmp_path):
    name, spelled = "a\x1b[2Jb", r"a\x1b[2Jb"
    flags = *TOY_FLAGS, "--launcher=inline", "--max_steps=100", f"--run_dir={name}"
    commands = [
        start("train", *flags).finish(),
        start("export", f"--run_dir={name}", f"--out={name}.jax").finish(),
        start("evaluate", f"--run_dir={name}/missing").finish(2),
    ]
    for command in commands:
        shown = command.out + command.err
        assert spelled in shown and "\x1b" not in shown
