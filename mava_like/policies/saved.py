"""Saved policies: to act with, and to evaluate."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Nest
from mava_like.compute.acting import JointPolicy
from mava_like.compute.compilation import to_device
from mava_like.compute.evaluation import Evaluation, EvaluationLoop
from mava_like.compute.exploitability import Exploitability
from mava_like.compute.players import NetworkPlayer, against_snapshots, on_device
from mava_like.envs.step import NEXT_KEY
from mava_like.errors import UsageError, suggestion
from mava_like.policies import games
from mava_like.policies.assembly import PolicySettings
from mava_like.policies.fixed import Entrant
from mava_like.policies.hidden_parts import HiddenParts
from mava_like.policies.prediction import Predictor, with_critics
from mava_like.policies.teams import OneTeam
from mava_like.policies.video import filming
from mava_like.policies.weights import find_checkpoint, fitted_params
from mava_like.rollout.backend import NUMPY
from mava_like.rollout.game import PAST, Game, Roster
from mava_like.rollout.players import Turn, Weights
from mava_like.rollout.query import LONE, counts_of_learner
from mava_like.rollout.seats import Seating, Seats
from mava_like.runs.arrays import Arrays, joined, under
from mava_like.runs.checkpoints import OPPONENTS, POLICY, Checkpoint
from mava_like.runs.folder import saved_settings
from mava_like.runs.outputs import replacing
from mava_like.runs.past_policies import PastPolicies
from mava_like.runs.ranking import MAX_EPISODES
from mava_like.system import System


class Policy:
    """Acts in one environment on its raw observations, by default without exploration."""

    def __init__(
        self,
        settings: PolicySettings,
        trained: PolicySettings,
        run_dir: str | Path,
        checkpoint: Checkpoint,
        samples: bool,
        team: str | None,
    ) -> None:
        """Use `load_policy`. `settings` are the `trained` ones with the user's changes."""
        self._settings, self._run_dir, self._team = settings.for_evaluation(), run_dir, team
        policy, self.game = self._settings.assemble()  # The environment with all its agents.
        saved, self.counts = checkpoint.read(POLICY), checkpoint.info["counts"]
        # A fixed policy may have taken the place of a team that learned.
        arrays = joined({name: under(saved, name) for name in policy.systems})
        params = fitted_params(policy, arrays, trained, self.game.team.spec)
        self.params = to_device(with_critics(policy, params, checkpoint))
        self._whole = policy, to_device(params), self.counts
        self._policy, self.environment = policy, self.game
        self.teams = [name for name in policy.systems if name != LONE]  # Those that learned.
        if team is not None:
            self._keep_only(team)
        self._samples = samples
        # Whether chance is a part of its strategy, so that an export must sample too.
        self.is_mixed = self.game.hides_information and settings.eval_mode == "sample"
        self._hidden = HiddenParts(self.environment.team, self._policy.systems.values())
        self._seating: Seating | None = None
        self._key_data = np.array([settings.seed % 2**32, 0], np.uint32)
        self.reset()

    @property
    def system(self) -> System:
        """That of the run's one learner, or of the team that was named."""
        if LONE not in self._policy.systems:
            raise UsageError(f"Name one of the teams {self.teams}, as load_policy(..., team=NAME).")
        return self._policy.systems[LONE]

    @property
    def searches(self) -> bool:
        return any(system.searches for system in self._policy.systems.values())

    def exploitability(self) -> float:
        """In a small game of OpenSpiel, what a best response gains on the policy that samples."""
        policy, params, counts = self._whole
        return Exploitability(self.game, policy).of(params, counts)

    def reset(self) -> None:
        """Forgets the recurrent state. Call it before each episode."""
        self._first = np.ones(1, bool)

    def act(self, observation: Any, info: Any = None) -> Any:
        """Returns an action, given an observation and an info as the environment gave them.

        For PettingZoo, all three are dicts by agent. In a turn-based game they hold the mover alone.
        """
        team, (by_agent, infos) = self.environment.team, self.environment.unpack(observation, info)
        observed = team.blank(1, with_state=False)
        if team.spec.turn_based and len(by_agent) != 1:
            raise UsageError("In a turn-based game, act() takes {mover: observation}.")
        for agent, raw in self._hidden.filled(by_agent).items():
            team.write(observed, slice(1), agent, raw, infos.get(agent))
        (seats, roster), self._key_data = self._seats, self._key_data + NEXT_KEY
        model = self.environment.model_of(observation) if self.searches else None
        self._seating, chosen = seats.act(
            self._seating or seats.start(roster, self._key_data),
            roster,
            Turn(observed.observation, self._first, self._key_data, model),
            {},
            lambda _, agent: (by_agent[agent], infos.get(agent) or {}),
        )
        decoded = team.decode(chosen)
        self._first = np.zeros(1, bool)
        actions = {agent: team.pick(decoded, 0, agent) for agent in by_agent}
        return self.environment.join_actions(actions, observation)

    def predict(self, observation: Any, info: Any = None, *, state: Any = None) -> dict[Any, Any]:
        """Takes what `act` takes, and leaves the memory as it is.

        Returns what the system has of `probabilities`, `mean`, `std`, `q_values` and `value`: a dict,
        or for a team a dict of those by agent. A critic of the global state also needs `state`.
        """
        return jax.device_get(
            self._predictor(np, self.params, observation, self.memory, info, state)
        )

    def function(
        self,
        params: Nest,
        observation: Any,
        memory: Nest = None,
        info: Any = None,
        *,
        state: Any = None,
    ) -> dict[Any, Any]:
        """`predict` as a pure function of `params` and `memory`, to `jit`, `vmap` and differentiate.

        No memory means the start of an episode.
        """
        return self._predictor(jnp, params, observation, memory, info, state)

    @property
    def memory(self) -> Nest:
        """The recurrent state that the next `act` starts from."""
        if self._seating is None or self._first[0]:
            return self._predictor.first_memory()
        return self._policy.join(self._seating.memory["learners"][0])

    def evaluate(
        self, episodes: int = 10, seed: int = 0, video: str | Path | None = None
    ) -> Evaluation:
        """Plays whole episodes of the run's environment. With `video`, records them to that file."""
        if not 1 <= episodes <= MAX_EPISODES:
            raise UsageError(
                f"--episodes must be at least 1 and at most {MAX_EPISODES:,}, but got {episodes}."
            )
        game = games.evaluation_game(self._settings, self.game, self._whole[0], self._team)
        if video is None:
            return self._play(game, episodes, episodes, seed)
        with replacing(video, "video") as path, filming(self.game, path) as filmed:
            return self._play(dataclasses.replace(game, environment=filmed), 1, episodes, seed)

    def _keep_only(self, team: str) -> None:
        if team not in self.teams:
            raise UsageError(f"--team: the learning teams are {self.teams}, and '{team}' is none.")
        self._policy, self.params = (
            JointPolicy({LONE: self._policy.systems[team]}),
            self.params[team],
        )
        self.counts = counts_of_learner(self.counts, team)
        agents = self.game.team.only(self.system.spec.agents)
        self.environment = OneTeam(self.game.make, agents, whole=self.game)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._policy, self.environment, self._policy.context(self.counts))

    @functools.cached_property
    def _seats(self) -> tuple[Seats, Roster]:
        """Fixed teams are found only when they are to act, so that one team can be deployed alone."""
        team, policy = self.environment.team, self._policy
        player = NetworkPlayer(
            team, policy, "sample" if self._samples or self.is_mixed else "greedy"
        )
        own = Entrant(player, Weights(self.params, policy.context(self.counts))), team.spec.agents
        others = games.fixed_teams(self._settings, self.game) if self._team is None else {}
        game = games.seated_game(self.environment, {"learners": own, **others})
        return Seats(game, 1, NUMPY), on_device(game.rosters[0])

    def _play(self, game: Game, num_envs: int, episodes: int, seed: int) -> Evaluation:
        (policy, params, counts), settings, rosters = self._whole, self._settings, game.rosters
        if PAST in game.opponents:
            rosters = against_snapshots(game, self._snapshots(), params, policy.context(counts))
        how = num_envs, settings.eval_episode_steps, settings.eval_mode == "greedy"
        with contextlib.closing(EvaluationLoop(policy, game, *how)) as loop:
            return loop.play(params, counts, episodes, seed, rosters)

    def _snapshots(self) -> list[Arrays]:
        latest = find_checkpoint(self._run_dir, "latest")
        if not latest.parts(OPPONENTS):
            raise UsageError(
                "--opponents: the run has no pool of past policies. Name a fixed one, such as random."
            )
        pool = PastPolicies(size=2**31)
        pool.restore(latest.read(OPPONENTS))
        names = self._whole[0].systems
        return [joined({name: under(each, name) for name in names}) for each in pool.spread()]


def load_policy(
    run_dir: str | Path,
    checkpoint: str = "latest",
    *,
    team: str | None = None,
    against: Mapping[str, Any] | None = None,
    num_simulations: int | None = None,
    **changes: Any,
) -> Policy:
    """Loads a run's `latest` or `best` policy, or that of the folder `checkpoint` in `checkpoints/`.

    `changes` replace saved settings: give `env`, `system` or `encoder` where the run's was a Python
    object that has no name, or a file that has moved. With `eval_mode="sample"`, `act` samples too.
    `num_simulations` makes a system that searches do so more or less than in training.

    In a run with teams, `team` picks the one to act for and to score, and `against` puts fixed
    policies in the place of others, as in `{"prey": "random"}`.
    """
    known = {*saved_settings(run_dir, {}), *PolicySettings.__annotations__}
    for name in changes.keys() - known:
        raise UsageError(f"There is no setting '{name}'.{suggestion(name, known)}")
    if "env_kwargs" in changes:  # Given arguments replace the run's evaluation arguments too.
        changes = {"eval_env_kwargs": {}, **changes}
    if changes.keys() & {"env", "env_kwargs", "eval_env_kwargs"}:
        changes = {"zero_sum": None, **changes}
    experiment = PolicySettings.among(saved_settings(run_dir, changes))
    trained = PolicySettings.among(saved_settings(run_dir, {}))
    for name, policy in (against or {}).items():
        if name not in experiment.teams:
            raise UsageError(
                f"--against: the run's teams are {list(experiment.teams)}, and '{name}' is none."
            )
        replaced = {name: {"agents": experiment.teams[name]["agents"], "policy": policy}}
        experiment = dataclasses.replace(experiment, teams=experiment.teams | replaced)
    if num_simulations is not None:
        experiment = _with_simulations(experiment, num_simulations)
    samples = "eval_mode" in changes and experiment.eval_mode == "sample"
    return Policy(experiment, trained, run_dir, find_checkpoint(run_dir, checkpoint), samples, team)


def _with_simulations(settings: PolicySettings, count: int) -> PolicySettings:
    field, teams = "num_simulations", settings.teams
    configs = {name: own["config"] for name, own in settings.learners(vars(settings)).items()}
    if not (changed := {name: x | {field: count} for name, x in configs.items() if field in x}):
        raise UsageError(f"--{field} is for a system that searches, such as alphazero.")
    if not teams:
        return dataclasses.replace(settings, system_config=changed[LONE])
    searching = {name: {**teams[name], "config": config} for name, config in changed.items()}
    return dataclasses.replace(settings, teams=teams | searching)
