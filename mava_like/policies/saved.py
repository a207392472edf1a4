"""Saved policies: to act with, and to evaluate."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mava_like.compute.acting import Actor
from mava_like.compute.compilation import to_device
from mava_like.compute.evaluation import Evaluation, open_evaluation
from mava_like.compute.learner import from_named_arrays
from mava_like.compute.shapes import state_shapes
from mava_like.envs.adapters.base import Adapter
from mava_like.errors import UsageError, suggestion
from mava_like.policies.assembly import PolicySettings
from mava_like.policies.video import filming
from mava_like.rollout.query import pack_context
from mava_like.runs.checkpoints import POLICY, Checkpoint, CheckpointFolder
from mava_like.runs.folder import saved_settings
from mava_like.runs.outputs import replacing


class Policy:
    """Acts in one environment on its raw observations, by default without exploration."""

    def __init__(
        self,
        experiment: Any,
        arrays: Mapping[str, Any],
        counts: Any,
        *,
        samples: bool = False,
        trained: PolicySettings | None = None,
    ) -> None:
        experiment = PolicySettings.among(vars(experiment))
        self.system, self.environment = experiment.for_evaluation().assemble()
        shapes = jax.eval_shape(self.system.policy, state_shapes(self.system))
        try:
            self.params = to_device(from_named_arrays(shapes, arrays))
        except UsageError as error:
            cause = trained.other_team_size(self.system.spec) if trained else ""
            raise UsageError(f"{error}{cause}") from None
        self.counts = counts
        self._how_to_evaluate = experiment.eval_episode_steps, experiment.eval_mode
        self._actor = Actor(self.system, 1, experiment.seed % 2**32, evaluation=not samples)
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
        context = pack_context(self.counts)
        decoded = team.decode(
            self._actor.act(self.params, observed.observation, self._first, context)
        )
        self._first = np.zeros(1, bool)
        actions = {agent: team.pick(decoded, 0, agent) for agent in by_agent}
        return self.environment.join_actions(actions, observation)

    def evaluate(
        self, episodes: int = 10, seed: int = 0, video: str | Path | None = None
    ) -> Evaluation:
        """Plays whole episodes of the run's environment. With `video`, records them to that file."""
        if episodes < 1:
            raise UsageError(f"--episodes must be at least 1, but got {episodes}.")
        if video is None:
            return self._play(self.environment, episodes, episodes, seed)
        if self.environment.is_traceable:
            raise UsageError("--video cannot record an environment that is written in JAX.")
        with replacing(video, "video") as path, filming(self.environment, path) as filmed:
            return self._play(filmed, 1, episodes, seed)

    def _play(self, environment: Adapter, num_envs: int, episodes: int, seed: int) -> Evaluation:
        loop = open_evaluation(self.system, environment, num_envs, *self._how_to_evaluate)
        with contextlib.closing(loop):
            return loop.play(self.params, self.counts, episodes, seed)


def load_policy(run_dir: str | Path, checkpoint: str = "latest", **changes: Any) -> Policy:
    """Loads a run's `latest` or `best` policy, or that of the folder `checkpoint` in `checkpoints/`.

    `changes` replace saved settings: give `env`, `system` or `encoder` where the run's was a Python
    object that has no name, or a file that has moved. With `eval_mode="sample"`, `act` samples too.
    """
    known = {*saved_settings(run_dir, {}), *PolicySettings.__annotations__}
    for name in changes.keys() - known:
        raise UsageError(f"There is no setting '{name}'.{suggestion(name, known)}")
    if "env_kwargs" in changes:  # Then they alone say what is played.
        changes = {"eval_env_kwargs": {}, **changes}
    experiment = PolicySettings.among(saved_settings(run_dir, changes))
    trained = PolicySettings.among(saved_settings(run_dir, {}))
    found = find_checkpoint(run_dir, checkpoint)
    samples = "eval_mode" in changes and experiment.eval_mode == "sample"
    arrays, counts = found.read(POLICY), found.info["counts"]
    return Policy(experiment, arrays, counts, samples=samples, trained=trained)


def find_checkpoint(run_dir: str | Path, name: str) -> Checkpoint:
    found = CheckpointFolder(Path(run_dir).expanduser() / "checkpoints").named(name)
    if found is None:
        raise UsageError(f"--run_dir: {run_dir} has no {name} checkpoint yet.")
    return found
