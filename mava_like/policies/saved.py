"""Saved policies: to act with, and to evaluate."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mava_like.compute.acting import Actor
from mava_like.compute.compilation import to_device
from mava_like.compute.evaluation import Evaluation, open_evaluation
from mava_like.compute.joint import members_of
from mava_like.compute.players import Rivals, labelled_snapshots
from mava_like.envs.adapters.base import Adapter
from mava_like.errors import UsageError, suggestion
from mava_like.policies import fixed, self_play
from mava_like.policies.assembly import PolicySettings
from mava_like.policies.teams import OneTeam
from mava_like.policies.video import filming
from mava_like.policies.weights import find_checkpoint, fitted_params
from mava_like.rollout.contests import FixedTeams, Seated
from mava_like.rollout.query import counts_of_team, pack_context, team_steps, with_team_steps
from mava_like.runs.arrays import joined, under
from mava_like.runs.checkpoints import OPPONENTS, POLICY
from mava_like.runs.folder import saved_settings
from mava_like.runs.outputs import replacing
from mava_like.runs.past_policies import PastPolicies
from mava_like.runs.ranking import MAX_EPISODES


class Policy:
    """Acts in one environment on its raw observations, by default without exploration."""

    def __init__(
        self,
        experiment: Any,
        arrays: Mapping[str, Any],
        counts: Any,
        *,
        samples: bool = False,
        team: str | None = None,
        trained: PolicySettings | None = None,
        run_dir: str | Path | None = None,
    ) -> None:
        self._settings = PolicySettings.among(vars(experiment)).for_evaluation()
        self.system, self.environment = self._settings.assemble()
        members = members_of(self.system)
        if self._settings.teams:  # A fixed policy may have taken the place of one that learned.
            arrays = joined({name: under(arrays, name) for name in members})
            counts = with_team_steps(
                counts_of_team(counts, min(members)), {n: team_steps(counts)[n] for n in members}
            )
        self.params, self.counts = to_device(fitted_params(self.system, arrays, trained)), counts
        self._whole = self.system, self.params, counts
        self.game, self._run_dir = self.environment, run_dir  # The environment with all its agents.
        self.teams = [name for name in members if name]  # Those that learned.
        if team is not None:
            self._keep_only(team)
        self._acts_for_fixed_teams = bool(self._settings.teams) and team is None
        self._actor = Actor(self.system, 1, self._settings.seed % 2**32, evaluation=not samples)
        self.reset()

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
        for agent, raw in by_agent.items():
            team.write(observed, slice(1), agent, raw, infos.get(agent))
        chosen = self._actor.act(
            self.params, observed.observation, self._first, pack_context(self.counts)
        )
        if self._acts_for_fixed_teams:
            chosen = self._seated.fill_in(
                chosen,
                observed.observation,
                self._first,
                lambda _, agent: (by_agent[agent], infos.get(agent) or {}),
            )
        decoded = team.decode(chosen)
        self._first = np.zeros(1, bool)
        actions = {agent: team.pick(decoded, 0, agent) for agent in by_agent}
        return self.environment.join_actions(actions, observation)

    def evaluate(
        self, episodes: int = 10, seed: int = 0, video: str | Path | None = None
    ) -> Evaluation:
        """Plays whole episodes of the run's environment. With `video`, records them to that file."""
        if not 1 <= episodes <= MAX_EPISODES:
            raise UsageError(
                f"--episodes must be at least 1 and at most {MAX_EPISODES:,}, but got {episodes}."
            )
        game, rivals = fixed.with_fixed_teams(self.game, self._fixed_teams), self._rivals()
        if self_play.is_plain(self._settings, game):
            game, rivals = self_play.against_random(game)
        if video is None:
            return self._play(game, rivals, episodes, episodes, seed)
        if game.is_traceable:
            raise UsageError("--video cannot record an environment that is written in JAX.")
        with replacing(video, "video") as path, filming(game, path) as filmed:
            return self._play(filmed, rivals, 1, episodes, seed)

    def _keep_only(self, team: str) -> None:
        if team not in self.teams:
            raise UsageError(f"--team: the learning teams are {self.teams}, and '{team}' is none.")
        self.system, self.params = members_of(self.system)[team], self.params[team]
        self.counts = counts_of_team(self.counts, team)
        agents = self.game.team.only(self.system.spec.agents)
        self.environment = OneTeam(self.game.make, agents, whole=self.game)
        self.game = self.game.with_contest(focus=team)

    @functools.cached_property
    def _fixed_teams(self) -> FixedTeams:
        """Found only when they are to play, so that one team can be deployed without the others."""
        return fixed.fixed_teams(self._settings, self.game)

    @functools.cached_property
    def _seated(self) -> Seated:
        return Seated(self.game.team, self._fixed_teams, 1)

    def _rivals(self) -> Rivals | None:
        if not fixed.parse_opponents(self._settings.opponents):
            return None
        if listed := fixed.fixed_opponents(self._settings, self.game):
            return Rivals(listed)
        latest = find_checkpoint(self._run_dir, "latest") if self._run_dir else None
        if not latest or not latest.parts(OPPONENTS):
            raise UsageError(
                "--opponents: the run has no pool of past policies. Name a fixed one, such as random."
            )
        pool = PastPolicies(size=2**31)
        pool.restore(latest.read(OPPONENTS))
        return Rivals({}, functools.partial(labelled_snapshots, pool))

    def _play(
        self, environment: Adapter, rivals: Rivals | None, num_envs: int, episodes: int, seed: int
    ) -> Evaluation:
        (system, params, counts), settings = self._whole, self._settings
        how = settings.eval_episode_steps, settings.eval_mode, rivals
        with contextlib.closing(open_evaluation(system, environment, num_envs, *how)) as loop:
            return loop.play(params, counts, episodes, seed)


def load_policy(
    run_dir: str | Path,
    checkpoint: str = "latest",
    *,
    team: str | None = None,
    against: Mapping[str, Any] | None = None,
    **changes: Any,
) -> Policy:
    """Loads a run's `latest` or `best` policy, or that of the folder `checkpoint` in `checkpoints/`.

    `changes` replace saved settings: give `env`, `system` or `encoder` where the run's was a Python
    object that has no name, or a file that has moved. With `eval_mode="sample"`, `act` samples too.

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
    if experiment.teams and fixed.parse_opponents(experiment.opponents):
        raise UsageError("--opponents is for a run without teams. Use --against.")
    found = find_checkpoint(run_dir, checkpoint)
    samples = "eval_mode" in changes and experiment.eval_mode == "sample"
    arrays, counts = found.read(POLICY), found.info["counts"]
    return Policy(
        experiment, arrays, counts, samples=samples, team=team, trained=trained, run_dir=run_dir
    )
