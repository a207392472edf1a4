"""Tells a game in which one side wins what the other loses. No API declares that, so this plays it."""

import contextlib
import itertools
import logging
import math
from typing import TYPE_CHECKING

import numpy as np

from mava_like.envs.episodes import EpisodeTracker
from mava_like.envs.random_play import random_steps

if TYPE_CHECKING:
    from mava_like.envs.adapters.base import Adapter

_LOG = logging.getLogger(__name__)

# Counts and no clock end the play, so that every machine gives the same answer.
_COPIES, _MAX_STEPS, _DECIDED_EPISODES = 4, 400, 12


def is_zero_sum(environment: "Adapter") -> bool:
    """Whether the agents' returns differ, but have the same sum in every episode of random play."""
    if len(environment.team.spec.agents) == 1:
        return False
    returns, any_paid = np.zeros((0, len(environment.team.spec.agents))), False
    tracker, scoring = None, environment.scoring
    try:
        with contextlib.closing(random_steps(environment, _COPIES, math.inf)) as steps:
            for step in itertools.islice(steps, _MAX_STEPS):
                any_paid |= any(reward.any() for reward in step.reward.values())
                tracker = tracker or EpisodeTracker(scoring, len(step.valid))
                tracker.add(step)
                returns = np.concatenate([returns, scoring.agent_returns(tracker.take())])
                if not _have_one_sum(returns):
                    return False
                if np.count_nonzero(returns.any(axis=1)) >= _DECIDED_EPISODES:
                    break
    except Exception as error:  # The checks before the run meet it too, and report it.
        _LOG.debug("Random play failed: %r", error)
    if not returns.any():  # As in chess, where random play seldom decides a game.
        return environment.team.spec.turn_based and not any_paid
    are_enough = len(returns) >= _DECIDED_EPISODES or _have_one_sum(
        np.vstack([returns, 0 * returns])
    )
    return bool(are_enough and np.ptp(returns, axis=1).any())


def _have_one_sum(returns: np.ndarray) -> bool:
    sums = returns.sum(axis=1)
    return not len(sums) or np.ptp(sums) <= 1e-4 * np.abs(returns).max()
