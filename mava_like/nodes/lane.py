"""A lane is the environments behind one policy call, with the record of what they did."""

import numpy as np
import tree

from mava_like.batch import Array
from mava_like.nodes.recorders import Recorder, TurnRecorder
from mava_like.nodes.setup import Setup
from mava_like.stepping import ActorState, Decision, Query, ReturnTracker, check_finite


class Lane:
    def __init__(self, setup: Setup, num_envs: int) -> None:
        self._spec = setup.source.team.spec
        self._envs = setup.source.make_batch(num_envs, setup.data.uses_state)
        self.num_envs = count = self._envs.num_envs
        self._recorder = (TurnRecorder if self._spec.turn_based else Recorder)(setup, count)
        self._actor = ActorState(tree.map_structure(lambda x: x.repeat(count, 0), setup.carry))
        self._tracker = ReturnTracker(count, len(self._spec.agents))
        self._first = np.ones(count, bool)
        self._steps = 0
        self._returns: list[np.ndarray] = []

    def reset(self, seed: int) -> None:
        self._actor.reseed(seed)
        self._seen = self._envs.reset(seed)

    def query(self, numbers: Array) -> Query:
        return self._actor.query(self._seen.observation, self._first, numbers)

    def advance(self, decision: Decision, version: int, record: bool = True) -> None:
        """Steps the environments with the answer to the last `query`."""
        step = self._envs.step(decision.actions)
        check_finite(step, self._spec)
        if record:
            self._recorder.record(self._seen, decision, version, step)
        self._seen, self._first, self._actor.carry = step.seen, step.first, decision.next_carry
        self._steps += np.count_nonzero(step.valid)
        self._returns.append(self._tracker.add(step))

    def flush(self) -> tuple[np.ndarray, int, np.ndarray]:
        """Returns the items, the number of steps and the `[episodes, agents]` returns that are new."""
        steps, returns = int(self._steps), np.concatenate(self._returns)
        self._steps, self._returns = 0, []
        return self._recorder.flush(self._seen), steps, returns

    def close(self) -> None:
        self._envs.close()
