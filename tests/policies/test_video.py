import json

import imageio_ffmpeg
import numpy as np
import pytest
from jax_toys import Duel, Walk
from support import FIXTURES, needs, toy_experiment

from mava_like import UsageError, load_policy, train
from mava_like.cli.policies import evaluate
from mava_like.envs.adapters import open_environment
from mava_like.envs.random_play import random_steps
from mava_like.policies.video import filming, prefer_offscreen_rendering


@pytest.mark.parametrize("name", ["a film: 1.mp4", "film.gif"])
def test_a_video_has_a_frame_for_each_step(name, tmp_path, capsys):
    run_dir = FIXTURES / "format_1" / "ppo"
    evaluate([f"--run_dir={run_dir}", "--episodes=1", "--json", f"--video={tmp_path / name}"])
    _, *frames = imageio_ffmpeg.read_frames(f"file:{tmp_path / name}")
    assert len(frames) == json.loads(capsys.readouterr().out)["mean_return"] + 1
    assert frames[0] != frames[-1]


def test_without_a_picture_there_is_an_error_and_the_old_file_stays(tmp_path):
    (tmp_path / "film.mp4").write_text("older")
    with pytest.raises(UsageError, match="--video: the environment gives no picture"):
        evaluate([f"--run_dir={FIXTURES / 'format_1'}/qmix", f"--video={tmp_path}/film.mp4"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def frames_in(path):
    header, *frames = imageio_ffmpeg.read_frames(f"file:{path}")
    return np.array([np.frombuffer(x, np.uint8).reshape(*header["size"][::-1], 3) for x in frames])


def grey(count):
    return np.full((16, 16, 3), 20 + 25 * int(count), np.uint8)


class DrawnWalk(Walk):
    def render(self, state, params):
        return grey(state.time)


class DrawnDuel(Duel):
    def render(self, state):
        return grey(state.moves)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"), [("DrawnWalk", {}), ("DrawnDuel", {"opponents": "random"})]
)
def test_in_jax_each_episode_is_shown_from_its_first_state_to_its_last(env, settings, tmp_path):
    train(toy_experiment(tmp_path / "run", env=f"{__file__}:{env}", max_steps=50, **settings))
    result = load_policy(tmp_path / "run").evaluate(2, video=tmp_path / "film.mp4")
    shown = np.round((frames_in(tmp_path / "film.mp4").mean(axis=(1, 2, 3)) - 20) / 25)
    assert shown.tolist() == [*range(int(result.metrics["episode_length"]) + 1)] * 2


def film(env, path, steps=3):
    prefer_offscreen_rendering()
    with filming(open_environment(env, codes=(), zero_sum=False), path) as filmed:
        played = list(random_steps(filmed, 1, 600, steps))
    return played


@pytest.mark.parametrize(
    "name",
    [
        "gymnax/Pendulum-v1",
        "gymnax/Breakout-MinAtar",
        "pgx/tic_tac_toe",
        "jaxmarl/MPE_simple_spread_v3",
        "jaxmarl/overcooked",
        "jumanji/Game2048-v1",
    ],
)
def test_a_suite_draws_its_tasks(name, tmp_path):
    needs(name.partition("/")[0])
    film(name, tmp_path / "film.mp4")
    frames = frames_in(tmp_path / "film.mp4").astype(int)
    assert len(frames) == 4 and abs(frames[0] - frames[-1]).max() > 50


def test_a_task_in_jax_that_nothing_can_draw_is_refused(tmp_path):
    for env in Walk, Duel:
        with pytest.raises(UsageError, match=r"nor its suite can draw it.*render\(state\)"):
            film(env, tmp_path / "film.mp4")
    assert not list(tmp_path.iterdir())
