"""Saved policies: to act with, and to evaluate."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mava_like.acting import Actor, Evaluation, Player, context_numbers
from mava_like.config import Experiment
from mava_like.envs.team import SINGLE_AGENT
from mava_like.errors import UsageError
from mava_like.learner import from_named_arrays
from mava_like.nodes.setup import state_shapes
from mava_like.plan import open_system
from mava_like.runs.checkpoints import POLICY, CheckpointFolder


class Policy:
    """Acts in one environment on its raw observations, without exploration."""

    def __init__(self, experiment: Experiment, arrays: Mapping[str, Any], counts: Any) -> None:
        self._system, self._source = open_system(experiment)
        shapes = jax.eval_shape(self._system.policy, state_shapes(self._system))
        self._params = jax.device_put(from_named_arrays(shapes, arrays))
        self._counts = counts
        self._actor = Actor(self._system, 1, experiment.seed, evaluation=True)
        self.reset()

    def reset(self) -> None:
        """Forgets the recurrent state. Call it before each episode."""
        self._first = np.ones(1, bool)

    def act(self, observation: Any, info: Any = None) -> Any:
        """Returns an action. For a team, observation, info and action are dicts by agent."""
        team, is_team = self._source.team, self._source.is_parallel
        if not is_team:
            observation, info = {SINGLE_AGENT: observation}, {SINGLE_AGENT: info}
        seen = team.blank(1, with_state=False)
        for agent, raw in observation.items():
            team.write(seen, slice(1), agent, raw, info.get(agent) if info else None)
        numbers = context_numbers(self._counts)
        decoded = team.decode(
            self._actor.act(self._params, seen.observation, self._first, numbers)[0]
        )
        self._first = np.zeros(1, bool)
        actions = {agent: team.pick(decoded, 0, agent) for agent in observation}
        return actions if is_team else actions[SINGLE_AGENT]

    def evaluate(self, episodes: int = 10, seed: int = 0) -> Evaluation:
        """Plays whole episodes of the run's environment."""
        if episodes < 1:
            raise UsageError(f"--episodes must be at least 1, but got {episodes}.")
        envs = self._source.make_batch(min(episodes, Player.MAX_ENVS))
        try:
            return Player(self._system, envs).play(self._params, self._counts, episodes, seed)
        finally:
            envs.close()


def load_policy(run_dir: str | Path, checkpoint: str = "latest", **changes: Any) -> Policy:
    """Loads a run's `latest` or `best` policy.

    `changes` replace saved settings: give `env` or `system` where the run's was a Python object
    that has no name, or a file that has moved.
    """
    if checkpoint not in ("latest", "best"):
        raise UsageError(f"--checkpoint is latest or best, but got {checkpoint!r}.")
    experiment = Experiment.from_run(run_dir, **changes)
    folder = CheckpointFolder(Path(run_dir).expanduser() / "checkpoints")
    found = folder.latest() if checkpoint == "latest" else folder.best()
    if found is None:
        raise UsageError(f"--run_dir: {run_dir} has no {checkpoint} checkpoint yet.")
    return Policy(experiment, found.read(POLICY), found.info["counts"])
