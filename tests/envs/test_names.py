import cloudpickle
import pytest
from support import TOYS

from mava_like.envs import names
from mava_like.envs.adapters import open_environment
from mava_like.envs.suites.vizdoom import Doom


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "gymnasium.envs:CartPole-v1",
        f"{TOYS}:Clock",
        "toys:Clock",
        "stateless_cartpole",
        "mava_like.envs.tasks:stateless_cartpole",
    ],
)
def test_each_way_to_name_an_environment(name):
    assert open_environment(name).team.spec.agents == ("agent",)


def test_a_file_named_like_another_module_still_travels(tmp_path):
    (tmp_path / "random.py").write_text(
        "import gymnasium\ndef make(): return gymnasium.make('Pendulum-v1')"
    )
    source = open_environment(f"{tmp_path}/random.py:make")
    assert b"Pendulum-v1" in cloudpickle.dumps(source)


def test_a_class_that_format_1_named_is_found_in_its_new_place():
    assert names.factory("mava_like.envs.doom:Doom", {}).func is Doom
