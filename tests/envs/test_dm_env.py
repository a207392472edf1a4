import dm_env
import numpy as np
from dm_env import specs
from support import collect, needs
from toys import Ticker

from mava_like.envs.adapters import open_environment
from mava_like.envs.conventions import Conventions


class Ledger(dm_env.Environment):
    """Four steps with the discounts 1, 0, 0.5 and 1. It validates each action."""

    def observation_spec(self):
        return {"pixels": specs.Array((16, 16, 3), np.uint8), "step": specs.Array((), np.int64)}

    def action_spec(self):
        return {
            "gear": specs.BoundedArray((), np.int32, -1, 1),
            "keys": specs.BoundedArray((2,), np.int8, 0, [1, 3]),
        }

    def reset(self):
        self._step = 0
        return dm_env.restart(self._show())

    def step(self, action):
        for name, spec in self.action_spec().items():
            spec.validate(action[name])
        self._step += 1
        make = dm_env.truncation if self._step == 4 else dm_env.transition
        return make(1.0, self._show(), [1, 0, 0.5, 1][self._step - 1])

    def _show(self):
        return {"pixels": np.zeros((16, 16, 3), np.uint8), "step": self._step}


def test_specs_and_discounts_mean_what_dm_env_says():
    plan, _, batch = collect(Ticker, Ledger, 2)
    group = plan.system.spec.groups["agent"]
    assert (group.discrete_sizes, group.continuous_size) == ((3, 2, 4), 0)
    assert [image.shape for image in group.images] == [(16, 16, 3)]
    assert batch.discount["agent"][0, :5, 0].tolist() == [1, 0, 0.5, 1, 0]
    assert batch.valid[0, :6].tolist() == [True] * 4 + [False, True]


def test_format_1_keeps_the_spaces_that_it_trained_on():
    group = open_environment(
        Ledger, conventions=Conventions(literal_dm_env_specs=True)
    ).team.spec.groups["agent"]
    assert (group.images, group.continuous_size) == ((), 3)


def test_lqr_repeats():
    needs("dm_control")
    environment = open_environment("dm_control/lqr-lqr_2_1")
    first, second = (environment.make().env.physics.model.jnt_stiffness.copy() for _ in range(2))
    np.testing.assert_array_equal(first, second)
    a, b, other = (
        environment.make_batch(1).reset(seed).observation["agent"][0] for seed in (1, 1, 2)
    )
    assert np.array_equal(a, b) and not np.array_equal(a, other)
