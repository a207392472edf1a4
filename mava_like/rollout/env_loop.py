"""The environments behind one policy call, with the record of what they did."""

from typing import Any

import numpy as np
import tree

from mava_like.batch import Array
from mava_like.envs.episodes import EpisodeTracker, ScoreSums
from mava_like.envs.step import Step, TeamObservation, check_finite
from mava_like.rollout.query import ActorState, Decision, Query, Version
from mava_like.rollout.recorders import make_recorder
from mava_like.rollout.spec import RolloutSpec
from mava_like.rollout.writer import Written
from mava_like.system import as_version


class _Recording:
    """The experience of one learner: the whole team's, or with a `team`, only that of its agents."""

    def __init__(self, spec: RolloutSpec, num_envs: int, team: str) -> None:
        self._spec, self._team = spec, team
        self._recorder = make_recorder(spec, num_envs)
        self._state = self._recorder.initial_state()
        self._writer = spec.make_writer(self._recorder.num_streams)

    def add(self, observed: TeamObservation, decision: Decision, version: Any, step: Step) -> None:
        if team := self._team:
            observed, version = self._view(observed), version[team]
            decision = Decision(self._own(decision.actions), *(each[team] for each in decision[1:]))
            parts = {
                n: self._own(getattr(step, n)) for n in ("reward", "discount", "acted", "left")
            }
            final = step.final and self._view(step.final)
            step = step._replace(observed=self._view(step.observed), final=final, **parts)
        version = as_version(version)
        self._state, rows = self._recorder.rows(self._state, observed, decision, version, step)
        for row in rows:
            self._writer.add(*row)

    def flush(self, observed: TeamObservation) -> Written:
        observed = self._view(observed) if self._team else observed
        return self._writer.flush(self._recorder.upcoming(self._state, observed))

    def _own(self, by_group: Any) -> Any:
        return by_group and {
            name: by_group[name] for name in self._spec.environment.team.spec.groups
        }

    def _view(self, observed: TeamObservation) -> TeamObservation:
        state = observed.state if self._spec.data.uses_state else observed.state[:, :0]
        return TeamObservation(self._own(observed.observation), state)


class EnvLoop:
    """Takes turns with a policy: `query` asks for actions, and `advance` takes them."""

    def __init__(self, spec: RolloutSpec, num_envs: int) -> None:
        self._team = spec.environment.team.spec
        self._envs = spec.environment.open_batch(num_envs, spec.data.uses_state)
        self.num_envs = count = self._envs.num_envs
        self._recordings = {
            team: _Recording(own, count, team) for team, own in spec.learners.items()
        }
        self._actor = ActorState(tree.map_structure(lambda x: x.repeat(count, 0), spec.carry))
        self._tracker = EpisodeTracker(spec.environment.scoring, count)
        self._first = np.ones(count, bool)
        self._steps = 0

    def reset(self, seed: int) -> None:
        self._actor.reseed(seed)
        self._observed = self._envs.reset(seed)

    def query(self, context: Array) -> Query:
        return self._actor.query(self._observed.observation, self._first, context)

    def advance(self, decision: Decision, version: Version, is_recorded: bool = True) -> None:
        """Steps the environments with the answer to the last `query`."""
        step = self._envs.step(decision.actions)
        check_finite(step, self._team)
        for recording in self._recordings.values() if is_recorded else ():
            recording.add(self._observed, decision, version, step)
        self._observed, self._first = step.observed, step.first
        self._actor.carry = decision.next_carry
        self._steps += np.count_nonzero(step.valid)
        self._tracker.add(step)

    def flush(self) -> tuple[dict[str, Written], int, ScoreSums]:
        """Returns what is new: each learner's items, the steps, and the episodes' scores."""
        steps, scores, self._steps = int(self._steps), self._tracker.take(), 0
        items = {team: each.flush(self._observed) for team, each in self._recordings.items()}
        return items, steps, ScoreSums.of(scores, np.ones(len(scores), bool))

    def close(self) -> None:
        self._envs.close()
