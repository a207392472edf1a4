import json

import imageio_ffmpeg
import pytest
from support import FIXTURES

from mava_like import UsageError
from mava_like.cli.policies import evaluate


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
