"""Shared pieces against numbers worked out by hand, or by plain integration."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mava_like import Action
from mava_like.batch import Batch, GroupSpec, TeamSpec
from mava_like.learning import mpo, networks, returns
from mava_like.learning.critic_views import CriticViews
from mava_like.learning.critics import ReturnRange, ValueHead
from mava_like.learning.distributions import ActionDistribution, gumbel_softmax, squashed_gaussian
from mava_like.learning.mixers import monotonic_mix
from mava_like.learning.normalizers import Moments
from mava_like.learning.off_policy import RecurrentReplayConfig, Transitions, sequence_priorities
from mava_like.learning.shuffling import random_orders
from mava_like.learning.unit_networks import to_unit_norm


def test_advantages_bootstrap_at_a_time_limit_and_stop_at_the_reset():
    reward, acted = np.array([[1.0, 2.0, 0.0, 4.0]]), np.array([[True, True, False, True]])
    discount, values = np.array([[0.5, 0.5, 0.0, 0.0]]), np.array([[1.0, 2.0, 6.0, 3.0, 100.0]])
    advantages = returns.generalized_advantages(reward, discount, values, acted, 0.8)
    # Errors: 1 + 1 - 1 = 1, 2 + 3 - 2 = 3, none, 4 - 3 = 1. The first also gets 0.4 * 3.
    assert_allclose(advantages, [[2.2, 3.0, 0.0, 1.0]], rtol=1e-6)


def test_vtrace_on_worked_numbers():
    reward, discount = np.array([[1.0, 2.0]]), np.array([[0.5, 0.5]])
    steps = reward, discount, np.array([[1.0, 2.0, 4.0]]), np.ones((1, 2), bool)
    # The errors are 1 and 2. The corrections: 0.25 * 2, and 0.5 * (1 + 0.5 * 0.5).
    targets, advantages = returns.vtrace(*steps, np.array([[0.5, 0.25]]), 1.0)
    assert_allclose(targets, [[1.625, 2.5]])
    assert_allclose(advantages, [[1.25, 2.0]])
    assert_allclose(
        returns.vtrace(*steps, np.ones((1, 2)), 0.9)[1], returns.generalized_advantages(*steps, 0.9)
    )


@pytest.mark.parametrize("rows", [1, 2, 6, 97, 4096, 300_000])
def test_each_epoch_visits_each_row_once(rows):
    orders = np.asarray(random_orders(np.uint32([1, 2]), 4, rows))
    np.testing.assert_array_equal(np.sort(orders), np.tile(np.arange(rows), (4, 1)))
    assert rows < 97 or len({tuple(order[:4]) for order in orders}) == 4


def transitions(discount, acted, **config):
    discount, acted = np.array([discount], np.float32), np.array([acted], bool)
    valid = acted.any(-1)
    batch = Batch(
        {}, None, {}, {}, {"g": discount}, {"g": acted}, {}, (), valid, None, (), np.ones(1)
    )
    made = Transitions(batch, RecurrentReplayConfig(discount=0.5, **config))
    reward = acted * 2.0 ** np.arange(1, acted.shape[1] + 1)[:, None]
    total, factor = made.sum_rewards(reward, discount)
    return (
        total[0].T.tolist(),
        factor[0].T.tolist(),
        made.later(jnp.arange(acted.shape[1] + 1)[None])[0].tolist(),
    )


def test_n_step_sums():
    # Rewards are 2, 4, 8, so each adds 2 after discounting.
    assert transitions([[1]] * 3, [[1]] * 3, n_step=3) == ([[6]], [[0.125]], [3])
    assert transitions([[1], [0], [0]], [[1], [1], [0]], n_step=3) == ([[4]], [[0]], [2])
    assert transitions([[1], [1], [0]], [[1], [1], [0]], n_step=3) == ([[4]], [[0.25]], [2])


def test_n_step_sums_stop_where_one_agent_is_cut_off_but_not_where_one_terminates():
    acted = [[1, 1], [1, 0], [1, 0]]
    assert transitions([[1, 1], [1, 0], [1, 0]], acted, n_step=3) == (
        [[2], [2]],
        [[0.5], [0.5]],
        [1],
    )
    assert transitions([[1, 0], [1, 0], [1, 0]], acted, n_step=3) == (
        [[6], [2]],
        [[0.125], [0]],
        [3],
    )


def test_recurrent_n_step_sums_skip_the_burn_in_and_shorten_at_the_end():
    config = {"recurrent": True, "burn_in": 1, "sequence_length": 3, "n_step": 2}
    assert transitions([[1]] * 4, [[1]] * 4, **config) == (
        [[8, 16, 16]],
        [[0.25, 0.25, 0.5]],
        [3, 4, 4],
    )


def test_the_burn_in_warms_the_state_but_takes_no_gradient():
    acted = np.ones((1, 4, 1), bool)
    batch = Batch(
        {},
        None,
        {},
        {},
        {"g": acted * 1.0},
        {"g": acted},
        {},
        (),
        acted[..., 0],
        None,
        (),
        np.ones(1),
    )
    made = Transitions(batch, RecurrentReplayConfig(recurrent=True, burn_in=2, sequence_length=2))

    def last_output(inputs):
        running_sum = lambda x, carry: (carry + x.cumsum(1), carry + x.sum(1))  # noqa: E731
        return made.run(running_sum, inputs, jnp.array([10.0]), later=False)[0, -1]

    value, gradient = jax.value_and_grad(last_output)(jnp.ones((1, 5)))
    assert (value, gradient[0].tolist()) == (14, [0, 0, 1, 1, 0])


def test_value_rescaling():
    assert_allclose(
        returns.rescale_value(jnp.array([-8.0, 0.0, 3.0])), [-2.008, 0, 1.003], rtol=1e-6
    )
    values = jnp.array([-3000.0, -0.5, 0.01, 333.0])
    assert_allclose(
        returns.unscale_value(returns.rescale_value(values)), values, rtol=1e-5, atol=1e-6
    )


def test_sequence_priority_mixes_the_largest_and_the_mean_error():
    errors, mask = np.array([[[1.0], [-3.0], [50.0]]]), np.array([[[True], [True], [False]]])
    assert_allclose(sequence_priorities(errors, mask), [0.9 * 3 + 0.1 * 2])


@pytest.mark.parametrize("seed", range(3))
def test_the_mixer_is_monotonic(seed):
    random = np.random.default_rng(seed)
    mixer = networks.transform(lambda values, state: monotonic_mix(values, state, 8))
    values, state = 10 * random.normal(size=(500, 3)), 3 * random.normal(size=(500, 5))
    shapes = jax.eval_shape(mixer.init, jax.random.key(0), values, state)
    params = jax.tree.map(lambda x: random.normal(size=x.shape), shapes)
    slopes = jax.jit(jax.grad(lambda v: mixer.apply(params, v, state).sum()))(values)
    assert slopes.min() >= 0 < slopes.mean()


def test_the_categorical_projection():
    values, mass = jnp.array([[-5.0, 0.25, 1.0]]), jnp.array([[0.2, 0.4, 0.4]])
    projected = returns.project_onto_support(values, mass, jnp.array([-1.0, 0.0, 1.0]))
    assert_allclose(projected, [[0.2, 0.3, 0.5]], rtol=1e-6)


def test_the_categorical_loss():
    # The later atoms -2, 0, 2 are equally likely and move to 0, 1, 2. So the target is 0, 0.5, 0.5.
    logits = jnp.log(jnp.array([0.25, 0.25, 0.5]))
    loss = ValueHead(3, 2.0).loss(logits, jnp.array(1.0), jnp.array(0.5), jnp.zeros(3))
    assert_allclose(loss, 1.5 * math.log(2), rtol=1e-6)


def test_the_support_covers_values_that_bootstrap_past_a_time_limit():
    seen = ReturnRange.initial().update(jnp.array([1.0, 1.9]), jnp.ones(2), jnp.ones(2, bool), 0.9)
    assert seen.limit(None) == pytest.approx(12.5)


def test_the_squashed_gaussians_log_probability():
    action, log_prob = squashed_gaussian(
        jnp.array([0.3]), jnp.log(jnp.array([0.5])), jnp.array([1.2])
    )
    # The density as the slope of the distribution function.
    below = lambda a: stats.norm.cdf(np.arctanh(a), 0.3, 0.5)  # noqa: E731
    point = math.tanh(0.9)
    assert_allclose(action, [point], rtol=1e-6)
    assert_allclose(
        log_prob, math.log((below(point + 1e-6) - below(point - 1e-6)) / 2e-6), atol=1e-5
    )
    saturated = squashed_gaussian(jnp.array([30.0]), jnp.zeros(1), jnp.zeros(1))[1]
    assert_allclose(saturated, 60 - math.log(4) - 0.5 * math.log(2 * math.pi), rtol=1e-6)


def test_a_masked_hybrid_distribution():
    legal = jnp.array([True, False, True, True, False])
    made = ActionDistribution.from_logits(
        jnp.array([0.0, 50.0, 0.0, 1.0, 9.0]), legal, (3, 2), jnp.zeros(1), jnp.zeros(1)
    )
    log_prob = made.log_prob(Action(jnp.array([2, 0]), jnp.array([1.0])))
    assert_allclose(log_prob, math.log(0.5) + stats.norm.logpdf(1.0), rtol=1e-6)
    assert_allclose(made.entropy(), math.log(2) + stats.norm.entropy(), rtol=1e-6)


def test_gumbel_softmax_samples_one_hots_and_has_a_gradient():
    logits, key = jnp.log(jnp.tile(jnp.array([0.2, 0.8]), (4000, 1))), jax.random.key(0)
    samples = gumbel_softmax(logits, key)
    assert set(np.unique(samples)) == {0, 1}
    assert samples[:, 1].mean() == pytest.approx(0.8, abs=0.03)
    assert jax.grad(lambda x: gumbel_softmax(x, key)[:, 1].sum())(logits)[:, 1].mean() > 0.05


def test_the_mpo_losses():
    raw = lambda x: jnp.log(jnp.expm1(jnp.array(x)))  # noqa: E731
    duals, bounds = (
        mpo.Duals(raw(2.0), raw(1.0), raw([3.0]), raw([5.0])),
        mpo.Bounds(0.1, 0.2, 0.01, 0.001),
    )
    online, target = (
        mpo.Gaussian(jnp.array([[0.5]]), jnp.array([[2.0]])),
        mpo.Gaussian(jnp.zeros((1, 1)), jnp.ones((1, 1))),
    )
    actions, values = np.array([0.0, 2.0]), np.array([-1.0, 1.0]) * math.log(3)
    arguments = target, actions[:, None, None], values[:, None], jnp.ones(1, bool)
    loss, metrics = mpo.mpo_loss(online, *arguments, duals, bounds)

    weights = np.array([0.25, 0.75])  # exp(values / 2) is in the ratio 1 : 3.
    penalty_weights = np.array([1, math.exp(-1)]) / (1 + math.exp(-1))  # The second is 1 outside.
    dual = 2 * (0.1 + math.log((3**-0.5 + 3**0.5) / 2)) + 0.2 + math.log((1 + math.exp(-1)) / 2)
    fit = (weights + penalty_weights) @ (
        stats.norm.logpdf(actions, 0.5, 1) + stats.norm.logpdf(actions, 0, 2)
    )
    kl_mean, kl_std = 0.125, math.log(2) + 1 / 8 - 1 / 2
    assert_allclose(loss, dual - fit + 3 * 0.01 + 5 * 0.001, rtol=1e-5)
    assert_allclose(
        [metrics["kl_mean_rel"], metrics["kl_std_rel"]], [kl_mean / 0.01, kl_std / 0.001], rtol=1e-5
    )
    kl_weights = weights @ np.log(2 * weights)
    assert_allclose(metrics["kl_q_rel"], kl_weights / 0.1, rtol=1e-4)

    to_policy, to_duals = jax.grad(lambda p, d: mpo.mpo_loss(p, *arguments, d, bounds)[0], (0, 1))(
        online, duals
    )
    assert_allclose(
        to_policy.mean, [[3 * 0.5 - (weights + penalty_weights) @ (actions - 0.5)]], rtol=1e-4
    )
    # The slope of softplus at the value y is 1 - exp(-y).
    assert_allclose(to_duals.alpha_mean, [(0.01 - kl_mean) * (1 - math.exp(-3))], rtol=1e-4)
    assert_allclose(to_duals.temperature, (0.1 - kl_weights) * (1 - math.exp(-2)), rtol=1e-3)


def test_moments_match_numpy_and_leave_out_what_is_masked():
    values = np.random.default_rng(0).normal(5, 3, (2, 50, 4)).astype(np.float32)
    mask = values[..., 0] > 4
    moments = Moments.initial(4).update(values[0], mask[0]).update(values[1], mask[1])
    assert_allclose(
        [moments.mean, moments.variance], [values[mask].mean(0), values[mask].var(0)], rtol=1e-5
    )


def test_unit_norm():
    weights = {
        "dense": {"w": jnp.array([[3.0], [4.0]]), "b": jnp.array([7.0])},
        "norm": {"scale": jnp.array([3.0]), "offset": jnp.array([4.0])},
    }
    assert_allclose(
        np.concatenate([x.ravel() for x in jax.tree.leaves(to_unit_norm(weights))]),
        [7, 0.6, 0.8, 0.8, 0.6],
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("kind", "neighbours", "observations", "actions"),
    [
        ("decentralised", {}, [1, 1, 0], [-1]),
        ("centralised", {}, [1, 1, 0, 1, 2, 3], [-1, 0, 20, 30]),
        ("state", {}, [1, 1, 0, 9], [-1, 0, 20, 30]),
        ("networked", {"a": ["c"]}, [1, 1, 0, 1, 0, 3], [-1, 0, 0, 30]),
    ],
)
def test_what_each_kind_of_critic_sees(kind, neighbours, observations, actions):
    spec = TeamSpec({"g": GroupSpec(("a", "b"), 1, (), 1), "h": GroupSpec(("c",), 1, (), 1)}, 1)
    views, arrays = (
        CriticViews(spec, kind, neighbours),
        {"g": jnp.array([[1.0], [2.0]]), "h": jnp.array([[3.0]])},
    )
    own, others = jax.tree.map(jnp.negative, arrays), jax.tree.map(lambda x: 10 * x, arrays)
    assert views.observations("g", arrays, jnp.array([9.0]))[0].tolist() == observations
    assert views.actions("g", own, others)[0].tolist() == actions
