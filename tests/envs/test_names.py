import cloudpickle
import pytest
from support import TOYS

from mava_like.envs.adapters import open_environment


def groups(env, **options):
    return {name: g.agents for name, g in open_environment(env, **options).team.spec.groups.items()}


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "gymnasium.envs:CartPole-v1",
        f"{TOYS}:Clock",
        "toys:Clock",
        "stateless_cartpole",
    ],
)
def test_each_way_to_name_an_environment(name):
    assert groups(name) == {"agent": ("agent",)}


def test_a_file_named_like_another_module_still_travels(tmp_path):
    (tmp_path / "random.py").write_text(
        "import gymnasium\ndef make(): return gymnasium.make('Pendulum-v1')"
    )
    source = open_environment(f"{tmp_path}/random.py:make")
    assert b"Pendulum-v1" in cloudpickle.dumps(source)
