"""What a launch says about the machine before it starts."""

import importlib.metadata
import os
import signal

import pytest

from mava_like import DONE, Program, UsageError, launch
from mava_like.host import gpus


class Idle:
    def step(self):
        return DONE


def launch_one(device="cpu"):
    program = Program()
    program.add("idle", Idle)
    program.configure("idle", device=device)
    launch(program, "inline")


def test_windows_is_refused_in_one_line(monkeypatch):
    monkeypatch.delattr(signal, "SIGHUP")
    with pytest.raises(UsageError, match=r"^Training needs Linux or macOS.*WSL\.$"):
        launch_one()


def test_a_gpu_that_jax_cannot_use_gives_one_line(tmp_path, monkeypatch, messages):
    if gpus._jax_plugins():
        pytest.skip("this JAX has a plugin")
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\nexit 9\n")  # A driver without a GPU.
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name in "JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES":
        monkeypatch.delenv(name, raising=False)
    launch_one("auto")
    tool.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100'\n")
    launch_one("cpu")
    assert not messages.messages

    launch_one("auto")
    (line,) = (record.getMessage() for record in set(messages.records))
    assert line.endswith(f"pip install 'jax[cuda12]=={importlib.metadata.version('jax')}'")
    (tmp_path / "jax_plugins" / "xla_cuda12").mkdir(parents=True)
    (tmp_path / "jax_plugins" / "xla_cuda12" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert not gpus.missing_cuda()
