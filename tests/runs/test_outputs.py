import os

import pytest

from mava_like import UsageError
from mava_like.runs.outputs import replacing


def test_an_output_never_takes_the_place_of_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match=r"--out: .* a pipe"), replacing(tmp_path / "pipe", "out"):
        pass
    assert (tmp_path / "pipe").is_fifo()
