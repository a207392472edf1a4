"""OpenSpiel's games, with PettingZoo's APIs, or with Gymnasium's if there is one player."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from mava_like.envs.spaces import MASK_KEY
from mava_like.errors import UsageError, import_extra, require_known


def tasks() -> list[str]:
    return sorted(import_extra("pyspiel", "openspiel").registered_names())


def load(name: str, /, **parameters: Any) -> Any:
    """The parameters may also follow the name, as OpenSpiel writes them: `kuhn_poker(players=3)`."""
    pyspiel = import_extra("pyspiel", "openspiel")
    require_known(name.partition("(")[0], tasks(), "OpenSpiel")
    described = pyspiel.game_parameters_from_string(name) | parameters
    game = pyspiel.load_game(described.pop("name"), described)
    dynamics = game.get_type().dynamics
    if dynamics == pyspiel.GameType.Dynamics.MEAN_FIELD:
        raise UsageError(f"--env: {name} is a mean-field game, which has no fixed set of agents.")
    if game.num_players() == 1:
        return _Solitaire(Table(game))
    return (_InTurns if dynamics == pyspiel.GameType.Dynamics.SEQUENTIAL else _AtOnce)(Table(game))


class Table:
    """One game in play. Chance moves by itself, so a state is always a player's, or the last."""

    def __init__(self, game: Any) -> None:
        self.game, kind = game, game.get_type()
        self.agents = [f"player_{index}" for index in range(game.num_players())]
        is_open = kind.information.name == "PERFECT_INFORMATION"
        # An information state holds all that a player has seen. With nothing hidden, the board will do.
        self._remembers = kind.provides_information_state_tensor and not (
            is_open and kind.provides_observation_tensor
        )
        if not (self._remembers or kind.provides_observation_tensor):
            raise UsageError(f"--env: OpenSpiel gives no tensor for what a player of {game} sees.")
        shape = (
            game.information_state_tensor_shape
            if self._remembers
            else game.observation_tensor_shape
        )
        self.observation_space = spaces.Box(-np.inf, np.inf, tuple(shape()), np.float32)
        self.action_space: Any = spaces.Discrete(game.num_distinct_actions())
        is_contest = len(self.agents) > 1 and kind.utility.name != "IDENTICAL"
        self.hides_information = is_contest and not (is_open and kind.dynamics.name == "SEQUENTIAL")
        self._random = np.random.default_rng()

    def deal(self, seed: int | None) -> None:
        self._random = self._random if seed is None else np.random.default_rng(seed)
        self.state, self._paid = self.game.new_initial_state(), [0.0] * len(self.agents)
        self._draw()

    def move(self, *actions: Any) -> list[float]:
        """Takes one action, or one for each player. Returns each player's reward."""
        if self.state.is_simultaneous_node():
            self.state.apply_actions(list(map(int, actions)))
        else:
            self.state.apply_action(int(actions[self.state.current_player() % len(actions)]))
        self._draw()
        # Unlike `rewards()`, this loses nothing that was paid between two moves of chance.
        before, self._paid = self._paid, self.state.returns()
        return [now - then for now, then in zip(self._paid, before, strict=True)]

    def observation(self, state: Any, player: int) -> np.ndarray:
        """A game that OpenSpiel has made turn-based puts numbers of its own before the game's."""
        read = state.information_state_tensor if self._remembers else state.observation_tensor
        shape = self.observation_space.shape
        return np.array(read(player)[-math.prod(shape) :], np.float32).reshape(shape)

    def info(self, state: Any, player: int) -> dict[str, np.ndarray]:
        """A player without a move must still act, and OpenSpiel ignores its action 0."""
        mask = np.zeros(self.action_space.n, bool)
        mask[state.legal_actions(player) or 0] = True
        return {MASK_KEY: mask}

    def view(self, player: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return self.observation(self.state, player), self.info(self.state, player)

    def _draw(self) -> None:
        while self.state.is_chance_node():
            left = self._random.random()
            for outcome, probability in self.state.chance_outcomes():  # noqa: B007
                if (left := left - probability) < 0:
                    break
            self.state.apply_action(outcome)


class _Solitaire(gymnasium.Env[Any, Any]):
    def __init__(self, table: Table) -> None:
        self.table = table
        self.observation_space, self.action_space = table.observation_space, table.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.table.deal(seed)
        while self.table.state.is_terminal():  # Chance alone may decide a game.
            self.table.deal(None)
        return self.table.view(0)

    def step(self, action: Any) -> Any:
        (reward,), (observation, info) = self.table.move(action), self.table.view(0)
        return observation, reward, self.table.state.is_terminal(), False, info


class _Players:
    def __init__(self, table: Table) -> None:
        self.table, self.possible_agents = table, table.agents
        self.metadata = {"name": str(table.game), "hides_information": table.hides_information}

    def observation_space(self, agent: str) -> Any:
        return self.table.observation_space

    def action_space(self, agent: str) -> Any:
        return self.table.action_space


class _AtOnce(_Players, ParallelEnv):
    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.table.deal(seed)
        self.agents = list(self.possible_agents)
        return self._views()

    def step(self, actions: dict[str, Any]) -> Any:
        agents = self.possible_agents
        rewards = dict(zip(agents, self.table.move(*map(actions.get, agents)), strict=True))
        is_over, (observations, infos) = self.table.state.is_terminal(), self._views()
        self.agents = [] if is_over else self.agents
        ends = dict.fromkeys(agents, is_over), dict.fromkeys(agents, False)
        return observations, rewards, *ends, infos

    def _views(self) -> tuple[dict[str, Any], ...]:
        views = map(self.table.view, range(len(agents := self.possible_agents)))
        return tuple(dict(zip(agents, each, strict=True)) for each in zip(*views, strict=True))


class _InTurns(_Players, AECEnv):
    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.table.deal(seed)
        self.agents = agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(agents, 0.0) for _ in range(2))
        self.truncations = dict.fromkeys(agents, False)
        self.infos: dict[str, Any] = {agent: {} for agent in agents}
        self._pass_the_turn()

    def observe(self, agent: str) -> np.ndarray:
        return self.table.observation(self.table.state, self.possible_agents.index(agent))

    def step(self, action: Any) -> None:
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[self.agent_selection] = 0
        self.rewards = dict(zip(self.agents, self.table.move(action), strict=True))
        self._accumulate_rewards()
        self._pass_the_turn()

    def _pass_the_turn(self) -> None:
        state = self.table.state
        self.terminations = dict.fromkeys(self.agents, is_over := state.is_terminal())
        self.agent_selection = self.agents[mover := 0 if is_over else state.current_player()]
        if not is_over:
            self.infos[self.agent_selection] = self.table.info(state, mover)
