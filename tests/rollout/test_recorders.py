"""Turn-based games: each agent's sequences hold its own moves."""

import numpy as np
import pytest
from support import collect
from toys import Relay, Ticker

# For each agent: the numbers of its moves, and the rewards from each move up to its next.
MOVES = {"a": [1, 4, 5, 7], "b": [2, 6], "c": [3]}
REWARDS = {"a": [1 + 2 + 3, 4, 5 + 6, 7], "b": [2 + 3 + 4 + 5, 6 + 7], "c": [3]}
SLOTS = {"a": ("a", 0), "b": ("a", 1), "c": ("c", 0)}


@pytest.mark.parametrize("kind", ["queue", "uniform"])
@pytest.mark.parametrize("truncate", [False, True])
def test_rewards_between_turns_go_to_the_last_move(kind, truncate):
    config = {"kind": kind, "length": 3, "stride": 1 if kind == "uniform" else 3}
    _, _, batch = collect(
        Ticker, Relay, 60, env_kwargs={"truncate": truncate}, system_config=config
    )
    movers = sum(batch.acted[group][..., slot] for group, slot in SLOTS.values())
    np.testing.assert_array_equal(movers, batch.valid)
    for agent, (group, slot) in SLOTS.items():
        seen, acted = batch.observation[group], batch.acted[group][..., slot]
        shown, moves = seen.features[:, :, slot, 0], MOVES[agent]
        assert set(shown[:, :-1][acted]) == set(moves)
        turn = np.searchsorted(moves, shown[:, :-1][acted])
        np.testing.assert_array_equal(
            batch.reward[group][..., slot][acted], np.take(REWARDS[agent], turn)
        )
        # A move leads to the agent's next turn, or after a time limit to its last observation.
        following = np.take([*moves[1:], 8 if truncate and agent != "c" else 0], turn)
        np.testing.assert_array_equal(shown[:, 1:][acted], following)
        np.testing.assert_array_equal(batch.discount[group][..., slot][acted], following > 0)
        np.testing.assert_array_equal(seen.present[:, 1:, slot][acted], following > 0)
        # The ticker's carry counts the moves of its own agent.
        first = acted[:, 0]
        np.testing.assert_array_equal(batch.carry[first], np.searchsorted(moves, shown[first, 0]))
        assert not batch.reward[group][..., slot][~acted].any()


def test_each_agents_return_is_reported():
    plan, state, _ = collect(Ticker, Relay, 1)
    played = plan.evaluate(state, 3)
    assert played.agent_returns == {"a": 28, "b": 28, "c": 6}
    assert played.steps == 21
