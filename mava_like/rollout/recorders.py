"""Recorders turn what environments did into the rows that the sequence writer takes."""

import numpy as np
import tree

from mava_like.batch import Array, Nest
from mava_like.envs.step import Step, TeamObservation
from mava_like.rollout.layout import StepRecord
from mava_like.rollout.query import Decision
from mava_like.rollout.spec import RolloutSpec
from mava_like.rollout.writer import SequenceWriter


class Recorder:
    """Each environment makes one stream of rows."""

    def __init__(self, spec: RolloutSpec, num_streams: int) -> None:
        data = spec.data
        stride = None if spec.table.kind.spans_episodes else data.stride
        self._writer = SequenceWriter(spec.layout, num_streams, stride, data.burn_in)
        self._return_discount = data.return_discount
        self._past_return = spec.environment.team.per_agent(num_streams, np.float32)

    def add_step(
        self, observed: TeamObservation, decision: Decision, version: int, step: Step
    ) -> None:
        record = _step_record(decision, version, step)
        self._add(observed, record, decision.carry)
        if step.final:
            self._add_ending(step.final, record, decision.carry, step.last)

    def flush(self, upcoming: TeamObservation) -> np.ndarray:
        return self._writer.flush(upcoming)

    def _add(
        self, observed: TeamObservation, record: StepRecord, carry: Nest, keep: Array = None
    ) -> None:
        if self._return_discount is not None:
            for name, past in self._past_return.items():
                now = self._return_discount * past + record.reward[name]
                self._past_return[name] = _where(keep, now * record.valid[:, None], past)
            record = record._replace(past_return=dict(self._past_return))
        self._writer.add(observed, record, carry, keep)

    def _add_ending(
        self, final: TeamObservation, like: StepRecord, carry: Nest, keep: np.ndarray
    ) -> None:
        self._add(final, tree.map_structure(np.zeros_like, like), carry, keep)


class TurnRecorder(Recorder):
    """Each agent of each environment makes a stream of its own moves, in which only it is present.

    A move stays open, and collects the agent's rewards, until its next turn or its end. So every
    system learns from turns as it does from steps.
    """

    def __init__(self, spec: RolloutSpec, num_envs: int) -> None:
        team = spec.environment.team.spec
        self._agents = len(team.agents)
        super().__init__(spec, num_envs * self._agents)
        seats = np.tile(np.eye(self._agents, dtype=bool), (num_envs, 1))
        ends = np.cumsum([group.size for group in team.groups.values()])[:-1]
        # For each group, `[streams, N]`: the slot of the stream's own agent.
        self._own = dict(zip(team.groups, np.split(seats, ends, axis=1), strict=True))
        self._is_open = np.zeros(len(seats), bool)
        self._moves: tuple[TeamObservation, StepRecord, Nest] | None = None

    def add_step(
        self, observed: TeamObservation, decision: Decision, version: int, step: Step
    ) -> None:
        assert step.final is not None and step.left is not None
        moved, left = self._streams(step.acted), self._streams(step.left)
        new = self._for_each_agent(
            (observed, _step_record(decision, version, step), decision.carry)
        )
        before = self._moves or new
        observed, record, carry = _where(moved, new, before)
        reward = {
            name: np.where(moved[:, None], 0, before[1].reward[name]) + own * new[1].reward[name]
            for name, own in self._own.items()
        }
        self._is_open |= moved
        final, upcoming = self._for_each_agent((step.final, step.observed))
        for name, own in self._own.items():
            final.observation[name].present[~own] = False
        goes_on = self._streams(_present(step.final)) | ~left
        discount = {name: np.float32(own & goes_on[:, None]) for name, own in self._own.items()}
        record = record._replace(reward=reward, discount=discount)
        closing = self._is_open & (left | self._streams(_present(step.observed)))
        self._add(observed, record, carry, closing)
        if (closing & left).any():
            self._add_ending(final, record, carry, closing & left)
        self._is_open &= ~closing
        self._moves = _where(closing & ~left, upcoming, observed), record, carry

    def flush(self, upcoming: TeamObservation) -> np.ndarray:
        assert self._moves is not None
        return super().flush(self._moves[0])

    def _streams(self, by_group: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate(list(by_group.values()), axis=1).ravel()

    def _for_each_agent(self, nest: Nest) -> Nest:
        return tree.map_structure(lambda leaf: np.repeat(leaf, self._agents, axis=0), nest)


def _step_record(decision: Decision, version: int, step: Step) -> StepRecord:
    versions = np.full(len(step.valid), version, np.int32)
    outcome = step.reward, step.discount, step.acted
    return StepRecord(decision.actions, *outcome, {}, decision.extras, step.valid, versions)


def _present(observed: TeamObservation) -> dict[str, np.ndarray]:
    return {name: each.present for name, each in observed.observation.items()}


def _where(mask: Array, chosen: Nest, other: Nest) -> Nest:
    def pick(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.where(mask.reshape(-1, *[1] * (first.ndim - 1)), first, second)

    return chosen if mask is None else tree.map_structure(pick, chosen, other)
