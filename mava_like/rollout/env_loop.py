"""The environments behind one policy call, with the record of what they did."""

import numpy as np
import tree

from mava_like.batch import Array
from mava_like.envs.episodes import EpisodeTracker, ScoreSums
from mava_like.envs.step import check_finite
from mava_like.rollout.query import ActorState, Decision, Query
from mava_like.rollout.recorders import make_recorder
from mava_like.rollout.spec import RolloutSpec


class EnvLoop:
    """Takes turns with a policy: `query` asks for actions, and `advance` takes them."""

    def __init__(self, spec: RolloutSpec, num_envs: int) -> None:
        self._team = spec.environment.team.spec
        self._envs = spec.environment.make_batch(num_envs, spec.data.uses_state)
        self.num_envs = count = self._envs.num_envs
        self._recorder = make_recorder(spec, count)
        self._recording = self._recorder.initial_state()
        self._writer = spec.make_writer(self._recorder.num_streams)
        self._actor = ActorState(tree.map_structure(lambda x: x.repeat(count, 0), spec.carry))
        self._tracker = EpisodeTracker(spec.environment.scoring, count)
        self._first = np.ones(count, bool)
        self._steps = 0

    def reset(self, seed: int) -> None:
        self._actor.reseed(seed)
        self._observed = self._envs.reset(seed)

    def query(self, context: Array) -> Query:
        return self._actor.query(self._observed.observation, self._first, context)

    def advance(self, decision: Decision, version: int, is_recorded: bool = True) -> None:
        """Steps the environments with the answer to the last `query`."""
        step = self._envs.step(decision.actions)
        check_finite(step, self._team)
        if is_recorded:
            arguments = self._recording, self._observed, decision, version, step
            self._recording, rows = self._recorder.rows(*arguments)
            for row in rows:
                self._writer.add(*row)
        self._observed, self._first = step.observed, step.first
        self._actor.carry = decision.next_carry
        self._steps += np.count_nonzero(step.valid)
        self._tracker.add(step)

    def flush(self) -> tuple[np.ndarray, int, ScoreSums]:
        """Returns what is new: the items, the steps, and the episodes' scores."""
        steps, scores, self._steps = int(self._steps), self._tracker.take(), 0
        upcoming = self._recorder.upcoming(self._recording, self._observed)
        return self._writer.flush(upcoming), steps, ScoreSums.of(scores, np.ones(len(scores), bool))

    def close(self) -> None:
        self._envs.close()
