import pytest

import mava_like
from mava_like import Experiment
from mava_like.host import machine


@pytest.mark.slow
def test_the_launcher_starts_no_jax_backend_and_so_takes_no_gpu(start, tmp_path):
    (tmp_path / "script.py").write_text(
        "import jax, mava_like\n"
        "from jax._src import xla_bridge\n"
        "from mava_like.systems import BUILT_IN\n"
        "for name in [*BUILT_IN.keys() - {'bc', 'alphazero'}, 'mava_like.examples.rnd:RND']:\n"
        "    env = 'Pendulum-v1' if name in ('sac', 'masac', 'flashsac', 'dmpo') else 'two_step_game'\n"
        "    mava_like.build_program(mava_like.Experiment(name, env, launcher='ray'))\n"
        "    print(xla_bridge.backends_are_initialized())\n"
    )
    assert set(start(script=tmp_path / "script.py").finish().out.split()) == {"False"}


@pytest.mark.parametrize(("cores", "executors", "trainer"), [(16, 10, 6), (2, 2, 2), (1, 4, 1)])
def test_the_trainer_gets_the_cores_that_the_executors_leave(
    cores, executors, trainer, monkeypatch
):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    nodes = mava_like.build_program(
        Experiment("appo", "CartPole-v1", num_executors=executors)
    ).nodes
    assert [nodes[name].options.threads for name in ("trainer", "executor/0")] == [trainer, 1]
