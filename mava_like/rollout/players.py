"""Fixed policies, which act for some agents of some environments and learn nothing."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mava_like.batch import Action, Array, Nest, Observations
from mava_like.envs.random_play import legal_actions
from mava_like.envs.spaces import MASK_KEY
from mava_like.envs.team import Team
from mava_like.errors import EnvironmentFault, FatalError, users_line
from mava_like.rollout.backend import Backend
from mava_like.system import Model

Raw = Callable[[int, Any], tuple[Any, Any]]  # As `EnvBatch.raw`.


class Weights(NamedTuple):
    """What a network plays with. They are arguments, so other weights need no new compilation."""

    params: Nest
    context: Array
    opening_turns: Array = np.int32(0)  # A greedy player samples so many of its first turns.
    row: Array = None  # With stacked weights, the row that plays.


class Turn(NamedTuple):
    """A player is shown all agents, with only those present that it is to act for."""

    observation: Observations
    first: Array
    key_data: Array
    model: Model | None = None


Act = Callable[[Weights | None, Nest, Turn, Raw | None], tuple[dict[str, Action], Nest]]


@dataclasses.dataclass(frozen=True)
class Player:
    """Takes legal actions, all equally likely. A subclass chooses in another way."""

    team: Team
    is_traceable: ClassVar[bool] = True

    def initial_memory(self, num_envs: int) -> Nest:
        return ()

    def open(self, backend: Backend) -> Act:
        """Returns a function from weights, a memory and a turn to actions and the next memory."""
        return functools.partial(self._act, backend)

    def _act(self, backend: Backend, weights: Any, memory: Nest, turn: Turn, raw: Any) -> Any:
        uniform = backend.uniform(turn.key_data)
        return legal_actions(self.team.spec, turn.observation, uniform, backend.xp), memory


@dataclasses.dataclass(frozen=True)
class ScriptedPlayer(Player):
    """A user's function `(observation, info) -> action`. A class gives each agent's episode its own."""

    script: Any
    is_traceable = False

    def initial_memory(self, num_envs: int) -> Nest:
        return [{} for _ in range(num_envs)]  # Each environment's instances, by agent.

    def _act(self, backend: Backend, weights: Any, memory: Nest, turn: Turn, raw: Any) -> Any:
        actions = no_actions(self.team, len(turn.first))
        memory = [{} if is_new else own for is_new, own in zip(turn.first, memory, strict=True)]
        for agent, (name, slot) in self.team.slots.items():
            _, legal, present = turn.observation[name]
            for index in np.flatnonzero(present[:, slot]).tolist():
                chosen = self._choose(memory[index], agent, legal[index, slot], *raw(index, agent))
                actions[name].discrete[index, slot], actions[name].continuous[index, slot] = chosen
        return actions, memory

    def _choose(self, own: Any, agent: Any, legal: np.ndarray, seen: Any, info: Any) -> Action:
        codec, script = self.team.actions[self.team.slots[agent][0]], self.script
        if info is None:  # Batched environments have no info for one agent of one copy.
            info = {MASK_KEY: legal} if legal.size else {}
        try:
            if isinstance(script, type):
                script = own[agent] = own[agent] if agent in own else script()
            action = codec.encode(answer := script(seen, info))
            sizes = np.array(codec.discrete_sizes, int)
            if not legal[np.cumsum(sizes) - sizes + action.discrete].all():
                raise EnvironmentFault(f"The action {answer} is not legal.")
        except Exception as error:
            kind = "" if isinstance(error, EnvironmentFault) else f" {type(error).__name__}:"
            name = getattr(self.script, "__name__", self.script)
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
