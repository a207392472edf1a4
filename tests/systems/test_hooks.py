"""The hooks that a subclass may override, in every built-in system."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from built_in import CASES, KEY, build, case, context, quickly, spec_of, updater
from jax.interpreters.partial_eval import dce_jaxpr
from numpy.testing import assert_allclose
from toys import Shifts

import mava_like
from mava_like import UsageError
from mava_like.compute.learner import named_arrays
from mava_like.learning.hook_checks import blank_batch
from mava_like.systems import BUILT_IN, find_system

PPO_FAMILY = "ppo", "mappo", "appo", "happo", "mat", "sable"
CATEGORICAL = "mad4pg", "flashsac", "dmpo"


def subclass(name, config=None, **hooks):
    settings, continuous = CASES[name]
    own = type("Own", (BUILT_IN[name],), {"__module__": __name__, **hooks})
    return own, settings | (config or {}), spec_of(Shifts, continuous=continuous)


def built(name, config=None, **hooks):
    own, settings, spec = subclass(name, config, **hooks)
    return build(own, spec, **settings)


@functools.cache
def influences(name):
    """Traces one update in which each hook reads a number of its own.

    Returns the hooks on whose numbers the policy, the extra weights and the metrics depend.
    """
    knobs = {}

    def extra_loss(self, extra, steps):
        assert steps.keys() == self.spec.groups.keys()
        on_embedding = 0.0
        for group, step in steps.items():
            leading = step.acted.shape
            assert leading[-1] == self.spec.groups[group].size
            assert step.embedding.shape == (*leading, self.embedding_size)
            assert step.features.shape == (*leading, self.spec.groups[group].feature_size)
            assert all(x.shape[: len(leading)] == leading for x in jax.tree.leaves(step))
            on_embedding += jnp.sum(step.embedding)
        loss = knobs["extra_loss"] * on_embedding + knobs["extra_params"] * extra["own"].sum()
        return loss, {"shown": knobs["metric"]}

    hooks = {
        "extra_params": lambda self, key: {"own": jax.random.normal(key, (3,))},
        "extra_loss": extra_loss,
        "rewards": lambda self, extra, batch: jax.tree.map(
            lambda x: x + knobs["rewards"] * extra["own"][0], batch.reward
        ),
        "optimizer": lambda self: optax.adamw(1e-3, weight_decay=knobs["optimizer"]),
    }
    if name not in CATEGORICAL:
        hooks["value_loss"] = lambda self, value, target: (
            knobs["value_loss"] * (value - target) ** 2
        )
    for unused in BUILT_IN[name].unused_hooks:
        del hooks[unused]
    if name in PPO_FAMILY:
        hooks["policy_loss"] = lambda self, ratio, gain: knobs["policy_loss"] * ratio * gain
    own, settings, spec = subclass(name, **hooks)
    system = own(build(name, spec, **settings).config, spec)

    def update(*numbers):
        knobs.update(zip([*hooks, "metric"], numbers, strict=True))
        state = system.init(KEY)
        batch = blank_batch(system, state, KEY, context())
        after, metrics, _ = system.update(state, batch, KEY, context())
        assert jax.tree.structure(after) == jax.tree.structure(state)
        arrays = named_arrays(after)
        (extra,) = (x for key, x in arrays.items() if key.endswith("extra/params/own"))
        networks = [
            x for key, x in arrays.items() if "extra/" not in key and "optimizer" not in key
        ]
        shown = metrics["shown"], metrics["extra_loss"]
        return {
            "policy": system.policy(after),
            "networks": networks,
            "extra": extra,
            "metrics": shown,
        }

    traced, outputs = jax.make_jaxpr(update, return_shape=True)(*np.ones(len(hooks) + 1, "f"))
    found = {}
    for part in outputs:
        is_kept = [key == part for key in sorted(outputs) for _ in jax.tree.leaves(outputs[key])]
        is_read = dce_jaxpr(traced.jaxpr, is_kept)[1]
        found[part] = {hook for hook, read in zip(knobs, is_read, strict=True) if read}
    return found


@pytest.mark.parametrize("name", CASES)
def test_no_hook_is_ignored(name):
    found = influences(name)
    assert {"extra_loss", "optimizer"} <= found["policy"]
    assert ("rewards" in found["networks"]) == (name != "bc")
    assert ("value_loss" in found["networks"]) == (name not in (*CATEGORICAL, "bc"))
    assert ("policy_loss" in found["policy"]) == (name in PPO_FAMILY)
    assert {"extra_params", "optimizer"} <= found["extra"]
    assert "metric" in found["metrics"] and "metric" not in found["networks"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["r2d2", "sac"])
def test_the_extra_loss_has_its_true_gradient_on_steps_that_line_up(name):
    """The first feature of `Shifts` counts the steps, and each step pays 1."""

    def extra_loss(self, extra, steps):
        step = steps["odd"]
        mean = functools.partial(jnp.mean, where=step.acted & step.next_present)
        shown = {
            "ahead": mean((step.next_features - step.features)[..., 0]),
            "paid": mean(step.reward),
        }
        size = mean(jnp.sum(step.embedding**2, axis=-1))
        return 1e4 * size + (extra - 5) ** 2, shown | {"size": size}

    system = built(
        name,
        extra_params=lambda self, key: 1.0,
        extra_loss=extra_loss,
        rewards=lambda self, extra, batch: jax.tree.map(jnp.zeros_like, batch.reward),
        optimizer=lambda self: optax.sgd(1e-6),
    )
    update, batch = updater(system), case(name)[2]
    state, first, _ = update(jax.device_get(quickly(system.init)(KEY)), batch)
    assert (first["ahead"], first["paid"]) == (1, 1)
    (extra,) = (x for key, x in named_arrays(state).items() if "extra/params" in key)
    assert extra - 1 == pytest.approx(8e-6, rel=0.02)
    state, second, _ = update(state, batch)  # The moments of observations have settled by now.
    assert update(state, batch)[1]["size"] < 0.99 * second["size"]


@pytest.mark.slow
def test_a_value_loss_gets_the_prediction_and_the_target():
    """MADDPG works out the squared error in another way, unless the hook is overridden."""
    _, state, batch = case("maddpg")
    tripled = built("maddpg", value_loss=lambda self, value, target: 1.5 * (value - target) ** 2)
    losses = [
        quickly(lambda x=system: x.update(state, batch, KEY, context())[1]["critic_loss"])()
        for system in (case("maddpg")[0], tripled)
    ]
    assert_allclose(losses[1], 3 * losses[0], rtol=1e-4)


def returning(value):
    return lambda self, *arguments: value


@pytest.mark.parametrize(
    ("name", "hooks", "message"),
    [
        (
            "vdn",
            {"value_loss": lambda self, a, b: jnp.mean(a - b)},
            r"value_loss\(\) must return a loss for each element, of shape \[32, 1, 1\], but it gave \[\]",
        ),
        (
            "ppo",
            {"policy_loss": lambda self, r, a: r[..., None]},
            r"policy_loss\(\) must return a loss for each",
        ),
        (
            "vdn",
            {"rewards": returning(jnp.zeros(3))},
            r"rewards\(\) must .* \{'early': \[32, 1, 3\], 'odd': \[32, 1, 1\]\}",
        ),
        (
            "sac",
            {"rewards": lambda self, _, batch: {"odd": batch.reward["odd"]}},
            r"rewards\(\) must",
        ),
        (
            "sac",
            {"extra_loss": returning(0.0)},
            r"extra_loss\(\) must return a scalar loss and a dict",
        ),
        ("sac", {"extra_loss": returning((np.zeros(2), {}))}, r"but it gave \(\[2\], \{\}\)"),
        ("sac", {"extra_loss": returning((0.0, {"many": np.zeros(2)}))}, r"'many': \[2\]"),
        ("vdn", {"extra_loss": returning((0.0, {"loss": 1.0}))}, "another name for 'loss'"),
        (
            "vdn",
            {"extra_params": returning({"count": 3})},
            r"extra_params\(\) must return a pytree of floats",
        ),
        ("vdn", {"optimizer": returning(optax.adam)}, r"optimizer\(\) must return an optax"),
        (
            "vdn",
            {"rewards": lambda self, extra, batch: batch.rewards},
            r"rewards\(\). In .*test_hooks.py.*AttributeError",
        ),
        ("qmix", {"policy_loss": returning(0)}, r"Own.policy_loss\(\) would have no effect"),
        *((name, {"value_loss": returning(0)}, "critics are categorical") for name in CATEGORICAL),
    ],
)
def test_a_faulty_hook_is_refused_when_the_system_is_built(name, hooks, message):
    with pytest.raises(UsageError, match=message):
        built(name, **hooks)


def test_a_config_that_forgets_its_decorator_is_refused():
    class Own(mava_like.systems.QMIX):
        class Config(mava_like.systems.QMIX.Config):
            bonus: float = 1.0

    with pytest.raises(UsageError, match="needs @dataclasses"):
        find_system(Own)
    dataclasses.dataclass(frozen=True)(Own.Config)
    assert find_system(Own) is Own
