"""Plays a number of whole episodes in a batch of environments in Python."""

import functools
import logging
import math
from collections.abc import Callable

import numpy as np

from mava_like.batch import Action, Observations
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.episodes import EpisodeTracker
from mava_like.envs.step import check_finite
from mava_like.graph import runtime

_LOG = logging.getLogger(__name__)

MAX_ENVS = 32
Act = Callable[[Observations, np.ndarray], dict[str, Action]]  # Also takes `Step.first`.


class WholeEpisodes:
    """Shares the episodes among its environments."""

    def __init__(
        self, environment: Adapter, num_envs: int, max_episode_steps: float = math.inf
    ) -> None:
        self.envs = environment.open_batch(num_envs)
        self._spec, self._scoring = environment.team.spec, environment.scoring
        self._max_steps, self._warn_of_cut = max_episode_steps, warning_of_cut(max_episode_steps)

    def play(self, act: Act, episodes: int, seed: int) -> tuple[np.ndarray, int]:
        """Returns the `[episodes, fields]` scores, and the steps."""
        count = self.envs.num_envs
        # Each environment has a quota: taking the first to finish would favour short episodes.
        wanted = episodes // count + (np.arange(count) < episodes % count)
        tracker, steps = EpisodeTracker(self._scoring, count), 0
        observed, first = self.envs.reset(seed), np.ones(count, bool)
        lengths, past_cut = np.zeros(count, int), np.zeros(count, bool)
        while wanted.any():
            step = self.envs.step(act(observed.observation, first))
            check_finite(step, self._spec)
            observed, first = step.observed, step.first
            counted = (wanted > 0) & ~past_cut
            steps += int(np.sum(step.valid & counted))
            tracker.add(step, counted)
            wanted -= step.last & counted
            lengths = np.where(step.last, 0, lengths + step.valid)
            past_cut &= ~step.last
            if (cut_off := counted & (lengths >= self._max_steps)).any():
                self._warn_of_cut()
                tracker.end(cut_off)
                wanted -= cut_off
                past_cut |= cut_off
            # Environments cannot be reset one by one, so those that were cut wait for the others.
            if wanted.any() and not wanted[~past_cut].any():
                tracker.end(np.ones(count, bool), np.zeros(count, bool))
                observed, first = self.envs.reset(seed + steps), np.ones(count, bool)
                lengths[:], past_cut[:] = 0, False
            runtime.current().heartbeat()
            runtime.current().check_stop()
        self.envs.infos.warn_of_missing()
        return tracker.take(), steps


def warning_of_cut(max_episode_steps: float) -> Callable[[], None]:
    """Returns a function that warns only once."""
    text = "An episode was cut off at --eval_episode_steps=%d."
    return functools.cache(lambda: _LOG.warning(text, max_episode_steps))
