"""Finds an environment's `Traits` by random play. A run keeps what was found when it began."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Iterator

import numpy as np

from mava_like.envs.adapters.base import Adapter
from mava_like.envs.random_play import MAX_PROBE_SECONDS, PROBE_COPIES, random_steps
from mava_like.envs.team import Traits
from mava_like.errors import UsageError

_LOG = logging.getLogger(__name__)

_ENOUGH_EPISODES = 12
_LARGEST_CODE, _STEPS = 32, 100  # Hardly any picture stays that dark for that long.


def is_zero_sum(environment: Adapter) -> bool:
    """Whether the agents' returns differ, but have the same sum in every episode of random play."""
    if len(environment.team.spec.agents) == 1:
        return False
    returns = np.zeros((0, 1))
    try:
        for returns in environment.random_returns():
            if not _have_one_sum(returns):
                return False
            if np.count_nonzero(returns.any(axis=1)) >= _ENOUGH_EPISODES:
                break
    except Exception as error:  # The checks before the run meet it too, and report it.
        _LOG.debug("Random play failed: %r", error)
    if not np.ptp(returns, axis=1).any():
        return False
    # A sum other than 0 may be chance in a few episodes, or a team's pay that no action changes.
    is_contested = len(returns) >= _ENOUGH_EPISODES and np.ptp(returns, axis=0).any()
    return bool(is_contested or _have_one_sum(np.vstack([returns, 0 * returns])))


def _have_one_sum(returns: np.ndarray) -> bool:
    return not len(returns) or np.ptp(returns.sum(axis=1)) <= 1e-4 * np.abs(returns).max()


def small_codes(environment: Adapter) -> tuple[str, ...]:
    """Returns the fields that are declared from 0 to 255, but hold codes such as a grid's objects.

    Divided by 255 as pixels are, they would be too faint to learn from.
    """
    team, scaled = environment.team, dict[str, bool]()
    for codec in filter(None, [*team.observations.values(), team.state]):
        scaled |= codec.divided_by_255()
    if not scaled:
        return ()
    unscaled = dataclasses.replace(environment, team=team.with_traits(Traits(codes=tuple(scaled))))
    largest, has_fractions = dict.fromkeys(scaled, 0.0), dict.fromkeys(scaled, False)
    try:
        for field, values in _values(unscaled):
            if field in scaled:
                largest[field] = max(largest[field], np.abs(values).max())
                has_fractions[field] |= bool(np.any(values % 1))
            if min(largest.values()) > _LARGEST_CODE:
                break
    except Exception as error:  # The checks before the run meet it too, and report it.
        _LOG.debug("Random play failed: %r", error)
    for field, is_picture in scaled.items():
        if is_picture and has_fractions[field] and largest[field] <= 1:
            raise UsageError(
                f"--env: The {field} holds fractions from 0 to {largest[field]:.3g}, but its space has "
                "uint8 from 0 to 255. Declare floats from 0 to 1, or multiply it by 255."
            )
    # A picture may begin black, and then only its shape speaks.
    is_black = {field: is_picture and not largest[field] for field, is_picture in scaled.items()}
    return tuple(f for f in scaled if largest[f] <= _LARGEST_CODE and not is_black[f])


def _values(environment: Adapter) -> Iterator[tuple[str, np.ndarray]]:
    team = environment.team
    with contextlib.closing(random_steps(environment, PROBE_COPIES, MAX_PROBE_SECONDS)) as steps:
        for step in itertools.islice(steps, _STEPS):
            seen = [
                (team.observations[n], x.features) for n, x in step.observed.observation.items()
            ]
            seen += [(team.state, step.observed.state)] if team.state else []
            for codec, features in seen:
                yield from ((field, features[..., at]) for field, at in codec.spans().items())
