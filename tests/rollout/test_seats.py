"""Who sits where, and what the learners are shown, from Python and inside a trace."""

import games
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_toys import Duel, DuelTwin
from support import toy_experiment

from mava_like.compute.scan import play_traced
from mava_like.experiment.planning import make_plan
from mava_like.rollout.game import LATEST, PAST, PAST_PLAYERS
from mava_like.rollout.play import play_in_python
from mava_like.rollout.players import Weights

ENVS, STEPS = 16, 300
POOL_ODDS = np.float32([1, 0, 3, 0])


def played(env, is_traced):
    """Returns the game, and each step with the state before and after it, stacked."""
    opponents = "latest:0.2,past:0.5,random:0.3"
    plan = make_plan(toy_experiment(None, env=env, opponents=opponents, pool_size=4))
    game, policy = plan.spec.game, plan.policy
    params, context = policy.init(None), policy.context({})
    stacked = jax.tree.map(lambda x: jnp.stack([x] * 4), params)
    weights = {LATEST: Weights(params, context), PAST: Weights(stacked, context)}
    roster = game.rosters[0].with_weights(weights)._replace(pool_odds=POOL_ODDS)
    play = (play_traced if is_traced else play_in_python)(game, ENVS, plan.spec.carry)
    decide = jax.jit(lambda query: policy.decide(False, params, query))

    def step(before, _):
        decisions = decide(play.query(before, context))
        after, step = play.step(
            before, decisions if is_traced else jax.device_get(decisions), 0, roster
        )
        return after, (before._replace(envs=None), step, after.seating)

    playing, steps = play.start(0, 0, roster), []
    if is_traced:
        return game, jax.device_get(jax.lax.scan(step, playing, None, STEPS)[1])
    for _ in range(STEPS):
        playing, outputs = step(playing, None)
        steps.append(outputs)
    return game, jax.tree.map(lambda *each: np.stack(each), *steps)


@pytest.mark.parametrize(
    ("env", "is_traced"), [(games.Roshambo, False), (DuelTwin, False), (Duel, True)]
)
def test_episodes_are_seated_by_their_shares_and_hide_the_opponent(env, is_traced):
    game, (before, step, after) = played(env, is_traced)
    ((_, _, present),), (acted,) = before.seen.observation.values(), step.acted.values()
    seating, is_own = before.seating, step.match.is_own

    assert not (acted & ~is_own).any() and not (present & ~is_own).any()
    np.testing.assert_array_equal(acted[step.valid], present[step.valid])
    np.testing.assert_array_equal(*step.reward.values(), step.match.reward * is_own)
    assert is_own[step.last, 0].mean() == pytest.approx(0.5, abs=0.05)
    np.testing.assert_allclose(step.match.opponent[step.last].mean(0), [0.2, 0.5, 0.3], atol=0.05)

    # An episode keeps its opponent, and a past one keeps its row of the pool.
    np.testing.assert_array_equal(seating.players[~step.first], after.players[~step.first])
    games_by_row = np.zeros(4)
    for slot, name in enumerate(PAST_PLAYERS):
        is_met = (seating.players == list(game.players).index(name)).any(axis=-1)
        goes_on = (is_met & ~step.first).any(axis=-1)
        assert (seating.past_rows == after.past_rows)[goes_on, slot].all()
        np.add.at(games_by_row, seating.past_rows[:, slot], (is_met & step.last).sum(axis=-1))
    wins, counted = after.results[-1].T
    np.testing.assert_array_equal(counted, games_by_row)
    np.testing.assert_allclose(counted / counted.sum(), POOL_ODDS / 4, atol=0.15)
    assert counted[1] == counted[3] == 0 and wins.sum() / counted.sum() == pytest.approx(
        0.5, abs=0.1
    )
