"""What the `ray` launcher needs of Ray, and of the process that it is started from."""

import ctypes
import json
import platform
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mava_like
from mava_like.errors import FatalError
from mava_like.launchers import guardian
from mava_like.launchers.ray import _connected, internals

SCRIPT = """
import json, os, ray, mava_like
from mava_like.launchers import guardian
from mava_like.launchers.ray import _connected

class Reader:
    def step(self): return mava_like.DONE
    def close(self): return [os.environ.get(name) for name in NAMES]

NAMES = 'WANDB_PROJECT', 'MUJOCO_GL', 'MUJOCO_EGL_DEVICE_ID', 'UNRELATED'
program = mava_like.Program()
program.add('reader', Reader)
with guardian.guard() as (mark, folder), _connected(None, mark, folder, lambda: False):
    assert not ray.get_runtime_context().runtime_env
    os.environ.update(dict.fromkeys(NAMES, 'set'))  # Ray is running without them, as a cluster is.
    print(json.dumps(mava_like.launch(program, 'ray').results['reader']))
"""


@pytest.mark.timed
@pytest.mark.parametrize(
    "prefix", [[], ["uv", "run", "--no-project", "--offline"]], ids=["plain", "uv"]
)
def test_nodes_get_the_launchers_variables_and_no_copy_of_its_project(prefix, start, tmp_path):
    if prefix and not shutil.which("uv"):
        pytest.skip("uv is not installed")
    (tmp_path / "script.py").write_text(SCRIPT)
    out = start(script=tmp_path / "script.py", prefix=prefix).finish().out
    assert json.loads(out) == ["set", "set", None, None]


@pytest.fixture(scope="module")
def ray_with_five_gpus():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 5}')
        with guardian.guard() as (mark, folder), _connected(None, mark, folder, lambda: False):
            yield


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_the_threads_of_a_node_share_a_few_heaps(ray_with_five_gpus):
    class Allocator:
        def step(self):
            return mava_like.DONE

        def close(self):
            malloc, together = ctypes.CDLL(None).malloc, threading.Barrier(12)
            malloc.restype = ctypes.c_size_t

            def heap_of_thread(_):
                together.wait()
                return malloc(50_000) // 2**26  # A thread's heap is aligned to 64 MiB.

            with ThreadPoolExecutor(together.parties) as pool:
                return set(pool.map(heap_of_thread, range(together.parties)))

    program = mava_like.Program()
    program.add("allocator", Allocator)
    assert len(mava_like.launch(program, "ray").results["allocator"]) <= 3


def test_a_private_name_that_ray_has_dropped_is_an_error():
    from ray._private.node import Node

    with pytest.raises(FatalError, match=r"Ray 2\..* has no Node\.start_nothing"):
        internals.replace(Node, "start_nothing", None)


def test_each_teams_trainer_reserves_all_of_its_gpus(ray_with_five_gpus, messages):
    from mava_like.launchers.ray.placement import Placement

    program = mava_like.Program()
    for name in "abc":
        program.add(name, list)
        program.configure(name, device="auto", num_devices=2, gpu_share=1 / 3)
    program.add("single", list)
    program.configure("single", device="auto", gpu_share=0.5)
    placement = Placement(program)
    reserved = [placement.place(node)[1].get("GPU") for node in program.nodes.values()]
    assert reserved == [2, 2, None, 0.5]
    assert "'c' computes on the CPU" in messages.text
