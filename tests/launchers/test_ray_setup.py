"""What the `ray` launcher needs of Ray, and of the process that it is started from."""

import json
import shutil

import pytest

from mava_like.errors import FatalError
from mava_like.launchers.ray import internals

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


@pytest.mark.slow
@pytest.mark.parametrize(
    "prefix", [[], ["uv", "run", "--no-project", "--offline"]], ids=["plain", "uv"]
)
def test_nodes_get_the_launchers_variables_and_no_copy_of_its_project(prefix, start, tmp_path):
    if prefix and not shutil.which("uv"):
        pytest.skip("uv is not installed")
    (tmp_path / "script.py").write_text(SCRIPT)
    out = start(script=tmp_path / "script.py", prefix=prefix).finish().out
    assert json.loads(out) == ["set", "set", None, None]


def test_a_private_name_that_ray_has_dropped_is_an_error():
    from ray._private.node import Node

    with pytest.raises(FatalError, match=r"Ray 2\..* has no Node\.start_nothing"):
        internals.replace(Node, "start_nothing", None)
