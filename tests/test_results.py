"""What a user takes away from a run: the export, videos, the report, and the sinks."""

import csv
import html.parser
import json
import os
import pickle
import shutil
import subprocess
import sys

import gymnasium
import imageio_ffmpeg
import jax.export
import numpy as np
import pytest
import tree
from gymnasium import spaces
from support import ROOT, TOY_FLAGS, needs, records, toy_experiment
from toys import Clock, Constant, Shifts, Ticker

import mava_like
from mava_like import Experiment, UsageError
from mava_like.acting import Player
from mava_like.cli.policies import evaluate, export
from mava_like.cli.reporting import report
from mava_like.envs.source import open_source
from mava_like.export import export_policy
from mava_like.plan import open_system
from mava_like.report.curves import band
from mava_like.runs.metrics import MetricsFile
from mava_like.runs.outputs import replacing
from mava_like.runs.sinks import CsvSink

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"
SMALL = {"batch_size": 32, "rollout_length": 8, "num_epochs": 1, "learning_rate": 0.03}
SMALL |= {"hidden_sizes": [8], "recurrent": True, "recurrent_size": 8}
HOSTILE = """</title><script>alert(1)</script><img src=x onerror='"&$x^{'>"""

PLAYER = """
import pickle, sys
sys.modules["mava_like"] = sys.modules["haiku"] = sys.modules["gymnasium"] = None
import jax.export, numpy as np
policy = jax.export.deserialize(bytearray(open("policy.jax", "rb").read()))
(blank, start), _ = policy.in_tree.unflatten([np.zeros(a.shape, a.dtype) for a in policy.in_avals])
actions = []
for is_first, observation, infos in pickle.load(open("steps", "rb")):
    state = start if is_first else state
    if infos is not None:
        masks = {agent: info["action_mask"] for agent, info in infos.items() if info}
        state = state | {
            "absent": {agent: agent not in observation for agent in blank},
            "illegal": start["illegal"] | {agent: ~mask for agent, mask in masks.items()},
        }
    action, state = policy.call(observation if infos is None else blank | observation, state)
    actions.append(action if infos is None else {agent: action[agent] for agent in observation})
pickle.dump(jax.device_get(actions), open("actions", "wb"))
"""


class Nested(gymnasium.Env):
    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (16, 16, 1), np.uint8),
        parts=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4])]),
        place=spaces.Box(5, 9, (2,), np.float64),
        switches=spaces.MultiBinary(2),
    )
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=5),
        rest=spaces.Tuple(
            [spaces.Box(np.float32([0, -4]), np.float32([1, 9])), spaces.MultiBinary(2)]
        ),
    )

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        self._steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self._steps += 1
        return self.observation_space.sample(), action["rest"][0][0], self._steps == 6, False, {}


def play(env, policy):
    """Yields each step's inputs and action, over two episodes, in the environment's own loop."""
    for seed in range(2):
        policy.reset()
        is_first, start = True, env.reset(seed=seed)
        if hasattr(env, "agent_iter"):
            for agent in env.agent_iter():
                observation, _, terminated, truncated, _ = env.last()
                action = (
                    {agent: None} if terminated or truncated else policy.act({agent: observation})
                )
                if action[agent] is not None:
                    yield (is_first, {agent: observation}, {}), action
                env.step(action[agent])
                is_first = False
            continue
        (observation, info), is_team, ended = start, hasattr(env, "agents"), False
        while not ended:
            observation = (
                {agent: observation[agent] for agent in env.agents} if is_team else observation
            )
            action = policy.act(observation, info)
            yield (is_first, observation, info if is_team else None), action
            observation, _, terminated, truncated, info = env.step(action)
            is_first, ended = False, not env.agents if is_team else terminated or truncated


@pytest.mark.parametrize(
    "env",
    [
        Nested,
        Shifts,
        "pettingzoo.classic.tictactoe_v3",
        pytest.param("lbforaging:Foraging-5x5-2p-1f-v3", marks=pytest.mark.slow),
    ],
)
def test_an_export_acts_the_same_without_the_package(env, tmp_path):
    if "lbforaging" in str(env):
        needs("lbforaging")
    settings = {"launcher": "inline", "run_dir": tmp_path / "run", "max_steps": 300}
    mava_like.train(Experiment("ppo", env, system_config=SMALL, eval_episodes=1, **settings))
    assert export([f"--run_dir={tmp_path}/run", f"--out={tmp_path}/policy.jax"]) == 0
    raw = (
        gymnasium.make(env, disable_env_checker=True)
        if ":" in str(env)
        else open_source(env).make()
    )
    steps, expected = zip(*play(raw, mava_like.load_policy(tmp_path / "run")), strict=True)
    (tmp_path / "steps").write_bytes(pickle.dumps(steps))
    subprocess.run([sys.executable, "-c", PLAYER], cwd=tmp_path, check=True)
    actions = tuple(pickle.loads((tmp_path / "actions").read_bytes()))
    tree.map_structure(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), actions, expected)
    assert len({str(action) for action in expected}) > 1


@pytest.mark.parametrize("name", ["a film: 1.mp4", "film.gif"])
def test_a_video_has_a_frame_for_each_step(name, tmp_path, capsys):
    run_dir = FIXTURES / "ppo"
    evaluate([f"--run_dir={run_dir}", "--episodes=1", "--json", f"--video={tmp_path / name}"])
    _, *frames = imageio_ffmpeg.read_frames(f"file:{tmp_path / name}")
    assert len(frames) == json.loads(capsys.readouterr().out)["mean_return"] + 1
    assert frames[0] != frames[-1]


def test_an_export_has_text_for_keys_that_were_numbers(tmp_path):
    class Numbered(Clock):
        observation_space = spaces.Dict({10: Clock.observation_space, 2: spaces.Discrete(2)})
        action_space = spaces.Dict({7: spaces.Box(-1, 1, (2,))})

        def _observe(self):
            return {10: super()._observe(), 2: 1}

    settings = {"launcher": "inline", "run_dir": tmp_path, "max_steps": 100, "eval_episodes": 1}
    mava_like.train(Experiment("ppo", Numbered, system_config=SMALL, **settings))
    policy, place = mava_like.load_policy(tmp_path, env=Numbered), np.float32([1, 2, 3])
    exported = jax.export.deserialize(bytearray(export_policy(policy)))
    zeros = [np.zeros(each.shape, each.dtype) for each in exported.in_avals]
    action, _ = exported.call({"10": place, "2": 1}, exported.in_tree.unflatten(zeros)[0][1])
    np.testing.assert_allclose(action["7"], policy.act({10: place, 2: 1})[7], atol=1e-5)


@pytest.mark.parametrize("system", ["ppo", "qmix"])
def test_an_observation_may_hold_only_its_mask(system, tmp_path):
    class Blind(Constant):
        observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2))

        def reset(self, seed=None, options=None):
            return {"action_mask": np.int8([1, 1])}, super().reset()[1]

        def step(self, action):
            return {"action_mask": np.int8([1, 1])}, float(action), *super().step(action)[2:]

    settings = {"launcher": "inline", "run_dir": tmp_path, "max_steps": 4000}
    mava_like.train(Experiment(system, Blind, **settings))
    policy = mava_like.load_policy(tmp_path, env=Blind)
    exported = jax.export.deserialize(bytearray(export_policy(policy)))
    zeros = [np.zeros(each.shape, each.dtype) for each in exported.in_avals]
    for mask, best in [([1, 1], 1), ([1, 0], 0)]:
        seen = {"action_mask": np.int8(mask)}
        action, _ = exported.call(seen, exported.in_tree.unflatten(zeros)[0][1])
        assert action == policy.act(seen) == best


def test_without_a_picture_there_is_an_error_and_the_old_file_stays(tmp_path):
    (tmp_path / "film.mp4").write_text("older")
    with pytest.raises(UsageError, match="--video: the environment gives no picture"):
        evaluate([f"--run_dir={FIXTURES}/qmix", f"--video={tmp_path}/film.mp4"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_an_endless_episode_is_cut_off(tmp_path, messages):
    settings = {"env_kwargs": {"lengths": [10**9]}, "eval_episode_steps": 40, "eval_episodes": 35}
    mava_like.train(toy_experiment(tmp_path, max_steps=100, **settings))
    assert records(tmp_path, "evaluator")[-1]["mean_return"] == 40
    assert "--eval_episode_steps=40" in messages.text


def test_a_cut_in_one_environment_drops_no_episode_of_another():
    lengths = iter([[1], [10**9], [3, 38]])  # The first copy only shows its spaces.
    experiment = Experiment(system=Ticker, env=lambda: Clock(next(lengths)))
    system, source = open_system(experiment)
    played = Player(system, source.make_batch(2), 40).play(system.init(None), {}, 4, seed=0)
    assert played.mean_return == (40 + 40 + 3 + 38) / 4


def test_an_output_never_takes_the_place_of_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match=r"--out: .* a pipe"), replacing(tmp_path / "pipe", "out"):
        pass
    assert (tmp_path / "pipe").is_fifo()


def test_a_band_spans_the_seeds_that_have_come_so_far():
    drawn = band([(np.array([0, 2, 4]), np.array([0, 2, 4])), (np.array([0, 1]), np.array([2, 5]))])
    np.testing.assert_array_equal(drawn, [[0, 1, 2, 4], [1, 3, 2, 4], [0, 1, 2, 4], [2, 5, 2, 4]])


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def test_the_report_groups_seeds_is_offline_and_keeps_text_as_text(tmp_path):
    runs = tmp_path / "runs"
    for name, seed, width in [("a", 0, 1), ("b", 1, 1), ("<b>c", 0, 2)]:
        settings = {"seed": seed, "system_config": {"width": width}, "executor_log_interval": 100}
        mava_like.train(toy_experiment(runs / name, max_steps=400, **settings))
    config = json.loads((runs / "<b>c" / "config.json").read_text())
    (runs / "<b>c" / "config.json").write_text(
        json.dumps(config | {"env_kwargs": {"x": 1}, HOSTILE: HOSTILE})
    )
    with (runs / "a" / "metrics.jsonl").open("a") as file:
        print(
            json.dumps(records(runs / "a", "trainer")[-1] | {HOSTILE: 1, "loss": None}), file=file
        )

    assert report([str(runs), f"--out={tmp_path}/page.html"]) == 0
    page = Page(tmp_path / "page.html")
    assert not {"script", "img", "b", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert page.text.count(HOSTILE) >= 3 and "<b>c" in page.text
    for expected in (
        "width=1",
        "(2 runs)",
        "(1 run)",
        "against time",
        "Steps a second",
        "Policy lag",
    ):
        assert expected in page.text
    differing = page.text.partition("Settings that differ")[2].partition("Settings in common")[0]
    assert "width" in differing and "seed" not in differing
    assert page.tags.count("line") > 10  # The graph's arrows.


def test_the_report_opens_released_runs_and_one_that_never_began(tmp_path):
    (tmp_path / "empty").mkdir()
    shutil.copy(FIXTURES / "ppo" / "config.json", tmp_path / "empty")
    report([str(FIXTURES / "ppo"), str(tmp_path / "empty"), f"--out={tmp_path}/page.html"])
    assert "Evaluation return against steps" in Page(tmp_path / "page.html").text
    with pytest.raises(UsageError, match="no run folder"):
        report([str(tmp_path / "missing")])


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_csv_follows_the_records_over_a_resume(tmp_path):
    mava_like.train(toy_experiment(tmp_path, max_steps=300, sinks=("csv",), eval_interval=200))
    mava_like.train(Experiment.from_run(tmp_path, max_steps=600))
    for source, field in ("trainer", "loss"), ("evaluator", "mean_return"):
        rows = read_csv(tmp_path / "csv" / f"{source}.csv")
        assert [float(row[field]) for row in rows] == [r[field] for r in records(tmp_path, source)]
    assert [row["final"] for row in rows].count("True") == 2


def test_text_in_csv_is_no_formula(tmp_path):
    record = {"source": "../x", "=1+1": -2.5, "note": '@SUM(A1),"\n'}
    MetricsFile(tmp_path).write(record)
    CsvSink(tmp_path).write(record)
    (row,) = read_csv(tmp_path / "csv" / "___x.csv")
    assert row == {"source": "../x", "'=1+1": "-2.5", "note": "'@SUM(A1),\"\n"}


def test_wandb_offline_and_a_sink_from_a_file(start, tmp_path):
    needs("wandb")
    (tmp_path / "my sinks.py").write_text(
        "class Last:\n"
        "    def write(self, record): self.record = record\n"
        "    def close(self): open('last', 'w').write(self.record['source'])\n"
    )
    env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    flags = "--sinks=wandb, my sinks.py:Last", "--max_steps=300", "--run_dir=~/run"
    start("train", *TOY_FLAGS, *flags, env=env).finish()
    assert (tmp_path / "last").read_text() == "evaluator"
    (history,) = (tmp_path / "run" / "wandb").glob("offline-run-*/*.wandb")
    assert history.read_bytes().count(b"trainer/ticks") >= len(records(tmp_path / "run", "trainer"))
