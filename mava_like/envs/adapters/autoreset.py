"""Finds out whether a vector environment resets its copies as it declares.

A wrong mode raises no error by itself. It only drops a step of each episode, or joins two episodes.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tree
from gymnasium.vector import AutoresetMode

from mava_like.envs import conform
from mava_like.envs.adapters.base import Factory
from mava_like.envs.adapters.vector_answers import observe, read_step
from mava_like.envs.random_play import random_actions
from mava_like.envs.team import Team
from mava_like.errors import EnvironmentFault
from mava_like.host.clock import awake_seconds

FINAL_KEYS = "final_obs", "final_observation"
_COPIES, _MAX_STEPS, _ENDS = 4, 2000, 40
_ADVICE = (
    "Set its metadata['autoreset_mode'] to gymnasium.vector.AutoresetMode.SAME_STEP if an episode's "
    "last step returns the next episode's first observation, to NEXT_STEP if the step after it "
    "only resets, or to DISABLED if it never resets by itself."
)


def declared_mode(env: Any) -> AutoresetMode | None:
    mode = getattr(env, "metadata", {}).get("autoreset_mode")
    try:
        return None if mode is None else AutoresetMode(mode)
    except ValueError:
        raise EnvironmentFault(f"{mode!r} is no auto-reset mode. {_ADVICE}") from None


def undeclared(evidence: str) -> EnvironmentFault:
    return EnvironmentFault(
        "The vector environment declares no auto-reset mode, and does not follow Gymnasium's "
        f"default: {evidence}. {_ADVICE}"
    )


class _Frame(NamedTuple):
    features: np.ndarray
    is_active: np.ndarray  # The step paid, or ended an episode.
    ended: np.ndarray
    has_final: bool


def verify(make: Factory, team: Team, seconds: float) -> list[str]:
    """Plays at random, and looks at the step after each episode's last."""
    with contextlib.closing(make(num_envs=_COPIES)) as env:
        mode, deadline = declared_mode(env), awake_seconds() + seconds
        if mode is AutoresetMode.DISABLED:  # Each reset of some copies is checked as it happens.
            return []
        frames, ends = [], 0
        for frame in _play(env, team):
            frames.append(frame)
            ends += frames[-2].ended.sum() if len(frames) > 1 else 0
            if ends >= _ENDS or len(frames) > _MAX_STEPS or awake_seconds() > deadline:
                break
    features, active, ended, has_final = map(np.array, zip(*frames, strict=True))
    ends_at = np.nonzero(ended[:-1])
    if not len(ends_at[0]):
        return [] if mode else [f"The vector environment declares no auto-reset mode. {_ADVICE}"]
    # Where all episodes begin alike, the first observation shows in which step the reset falls.
    is_first = (features == features[0, 0]).all(axis=-1)
    begins_alike = is_first[0].all() and is_first.shape[1] > 1
    at_last, after_last = is_first[:-1][ends_at], is_first[1:][ends_at]
    acts_after_last = active[1:][ends_at].any()
    if mode is AutoresetMode.SAME_STEP:
        if begins_alike and after_last.all() and not at_last.any() and not acts_after_last:
            raise _contradiction(mode, "an episode's first observation comes a step after its last")
        others = active[2:][~ended[1:-1]]
        if not (has_final.any() or acts_after_last) and others.size and others.mean() > 0.9:
            return [
                f"Nearly every step pays, but none after an episode's last: it may be a reset. {_ADVICE}"
            ]
        return []
    evidence = None
    if has_final.any():
        evidence = "its info holds final observations"
    elif begins_alike and at_last.all() and not after_last.all():
        evidence = "an episode's last step gives the first observation"
    elif _heeds_actions(make, team, frames):
        evidence = "the action after an episode's last step changes the observation"
    elif acts_after_last and mode is None:
        evidence = "it paid or ended in the step after an episode's last"
    if evidence:
        raise _contradiction(mode, evidence) if mode else undeclared(evidence)
    if acts_after_last:
        return [
            f"The step after an episode's last pays or ends, but is no step in NEXT_STEP mode. {_ADVICE}"
        ]
    return []


def _contradiction(mode: AutoresetMode, evidence: str) -> EnvironmentFault:
    return EnvironmentFault(
        f"The vector environment declares the auto-reset mode {mode.name}, but {evidence}. {_ADVICE}"
    )


def _heeds_actions(make: Factory, team: Team, frames: list[_Frame]) -> bool:
    """Plays the same again, with other actions only in the steps that should be resets."""
    with contextlib.closing(make(num_envs=_COPIES)) as env:
        again = _play(env, team, vary_after_last=True)
        ended = np.zeros_like(frames[0].ended)
        for frame, other in zip(frames, again, strict=False):
            differs = (frame.features != other.features).any(axis=-1)
            if differs.any():  # Unless a second replay is exact, the seed is what it ignores.
                return bool(differs[ended].any()) and _repeats(make, team, frames)
            ended = frame.ended
    return False


def _repeats(make: Factory, team: Team, frames: list[_Frame]) -> bool:
    with contextlib.closing(make(num_envs=_COPIES)) as env:
        pairs = zip(frames, _play(env, team), strict=False)
        return all(np.array_equal(first.features, again.features) for first, again in pairs)


def _play(env: Any, team: Team, vary_after_last: bool = False) -> Iterator[_Frame]:
    count = env.num_envs
    random, other_random = np.random.default_rng(0), np.random.default_rng(1)
    raw, info = conform.checked_reset(env, 0)
    info, reward, ended = conform.mapping(info, "info"), np.zeros((count, 1)), np.zeros(count, bool)
    done = np.zeros((count, len(team.agent_spaces)), bool)
    while True:
        observed = observe(team, count, raw, info)
        features = np.concatenate(
            [x.features.reshape(count, -1) for x in observed.observation.values()], 1
        )
        # A sample of each observation tells them apart, and keeps the record of images small.
        sample = features[:, :: -(-features.shape[1] // 4096) or 1].copy()
        yield _Frame(
            sample, reward.any(axis=1) | ended, ended, any(key in info for key in FINAL_KEYS)
        )
        actions = random_actions(team.spec, observed.observation, random)
        if vary_after_last:
            others = random_actions(team.spec, observed.observation, other_random)
            for part, other in zip(tree.flatten(actions), tree.flatten(others), strict=True):
                part[ended] = other[ended]
        raw, reward, terminated, truncated, info = read_step(env, team, actions)
        done |= terminated | truncated
        ended = done.all(axis=1)
        done[ended] = False
