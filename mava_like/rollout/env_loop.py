"""The environments behind one policy call, with the record of what they did."""

from collections.abc import Mapping

import numpy as np

from mava_like.envs.episodes import Running, ScoreSums
from mava_like.rollout.game import Roster
from mava_like.rollout.play import play_in_python
from mava_like.rollout.query import Decisions, Query
from mava_like.rollout.recorders import Recorders
from mava_like.rollout.spec import RunSpec
from mava_like.rollout.writer import Written
from mava_like.system import as_version


class EnvLoop:
    """Takes turns with a policy: `query` asks for actions, and `advance` takes them."""

    def __init__(self, spec: RunSpec, num_envs: int) -> None:
        self._play = play_in_python(spec.game, num_envs, spec.carry, spec.uses_state)
        self.num_envs = self._play.num_envs
        self._recorders = Recorders(spec.learners, self.num_envs)
        self._recording = self._recorders.initial_state()
        self._writers = self._recorders.make_writers()
        self._steps, self._ended = 0, list[Running]()

    def reset(self, seed: int, context: np.ndarray, roster: Roster) -> None:
        self.playing = self._play.start(seed, 0, roster)

    def query(self, context: np.ndarray) -> Query:
        return self._play.query(self.playing, context)

    def advance(
        self,
        decisions: Decisions,
        steps: Mapping[str, int],
        run_steps: float,
        roster: Roster,
        is_recorded: bool,
    ) -> None:
        """`steps` are the trainer steps of the weights that decided, by learner."""
        seen = self.playing.seen
        self.playing, step = self._play.step(self.playing, decisions, run_steps, roster)
        if is_recorded:
            versions = {name: as_version(count) for name, count in steps.items()}
            answers = self._recorders.rows(self._recording, seen, decisions, versions, step)
            self._recording, by_learner = answers
            for name, rows in by_learner.items():
                for row in rows:
                    self._writers[name].add(*row)
        self._steps += int(np.count_nonzero(step.valid))
        if step.last.any():
            self._ended.append(self.playing.running.of(step.last))

    def flush(self) -> tuple[dict[str, Written], int, ScoreSums]:
        """Returns what is new: each learner's block, the steps, and the episodes' scores."""
        steps, scores = self._steps, self._play.scoring.scores_of(self._ended)
        self._steps, self._ended = 0, []
        upcoming = self._recorders.upcoming(self._recording, self.playing.seen)
        blocks = {name: writer.flush(upcoming[name]) for name, writer in self._writers.items()}
        return blocks, steps, ScoreSums.of(scores, np.ones(len(scores), bool))

    def close(self) -> None:
        self._play.envs.close()
