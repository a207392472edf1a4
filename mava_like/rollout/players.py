"""Fixed policies, which act for some agents of some environments and learn nothing."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from mava_like.batch import Action, Observations
from mava_like.envs.random_play import random_actions
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.team import Team
from mava_like.errors import EnvironmentFault, FatalError, users_line

Raw = Callable[[int, Any], tuple[Any, Any]]  # As `EnvBatch.raw`.


class Player(Protocol):
    """It is shown the whole team, with only those agents present that it is to act for."""

    def reseed(self, seed: int) -> None: ...

    def act(self, observation: Observations, first: np.ndarray, raw: Raw) -> dict[str, Action]: ...


MakePlayer = Callable[[Team, int], Player]  # For so many environments.


class RandomPlayer:
    """Takes legal actions, all equally likely."""

    def __init__(self, team: Team, num_envs: int) -> None:
        self._spec = team.spec
        self.reseed(0)

    def reseed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def act(self, observation: Observations, first: np.ndarray, raw: Raw) -> dict[str, Action]:
        return random_actions(self._spec, observation, self._random)


class ScriptedPlayer:
    """A user's function `(observation, info) -> action`. A class gives each agent's episode its own."""

    def __init__(self, script: Any, team: Team, num_envs: int) -> None:
        self._script, self._team = script, team
        self._instances: list[dict[Any, Any]] = [{} for _ in range(num_envs)]

    def reseed(self, seed: int) -> None:
        """Its chance is its own."""

    def act(self, observation: Observations, first: np.ndarray, raw: Raw) -> dict[str, Action]:
        actions = no_actions(self._team, len(first))
        for index in np.flatnonzero(first):
            self._instances[index].clear()
        for agent, (name, slot) in self._team.slots.items():
            _, legal, present = observation[name]
            for index in np.flatnonzero(present[:, slot]).tolist():
                chosen = self._choose(index, agent, legal[index, slot], *raw(index, agent))
                actions[name].discrete[index, slot], actions[name].continuous[index, slot] = chosen
        return actions

    def _choose(self, index: int, agent: Any, legal: np.ndarray, seen: Any, info: Any) -> Action:
        codec, script = self._team.actions[self._team.slots[agent][0]], self._script
        if info is None:  # Batched environments have no info for one agent of one copy.
            info = {MASK_KEY: legal} if legal.size else {}
        try:
            if isinstance(script, type):
                own = self._instances[index]
                script = own[agent] = own[agent] if agent in own else script()
            action = codec.encode(answer := script(seen, info))
            sizes = np.array(codec.discrete_sizes, int)
            if not legal[np.cumsum(sizes) - sizes + action.discrete].all():
                raise EnvironmentFault(f"The action {answer} is not legal.")
        except Exception as error:
            kind = "" if isinstance(error, EnvironmentFault) else f" {type(error).__name__}:"
            name = getattr(self._script, "__name__", self._script)
            raise FatalError(
                f"The policy {name} failed for '{agent}'.{users_line(error)}{kind} {error}"
            ) from error
        return action


def no_actions(team: Team, count: int) -> dict[str, Action]:
    return {
        name: Action(
            np.zeros((count, group.size, len(group.discrete_sizes)), np.int32),
            np.zeros((count, group.size, group.continuous_size), np.float32),
        )
        for name, group in team.spec.groups.items()
    }
