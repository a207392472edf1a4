"""Recorders turn what environments did into rows, from which sequences are cut.

They are pure functions of NumPy or JAX arrays, so executors and the compiled loop record alike.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tree

from mava_like.batch import Array, Nest
from mava_like.envs.step import Step, TeamObservation, select_rows
from mava_like.rollout.layout import StepRecord
from mava_like.rollout.query import Decision
from mava_like.rollout.spec import LearnerSpec
from mava_like.rollout.writer import Writer


class Row(NamedTuple):
    """For each stream: an observation, the step taken from it, and the carry before that."""

    observed: TeamObservation
    record: StepRecord
    carry: Nest
    keep: Array = None  # The streams that get this row. None stands for all.


class Recorder:
    """Each environment makes one stream of rows."""

    def __init__(self, spec: LearnerSpec, num_streams: int, xp: Any = np) -> None:
        self.num_streams = num_streams
        self._spec, self._xp = spec, xp

    def initial_state(self) -> Nest:
        tracks_returns = self._spec.data.return_discount is not None
        team = self._spec.team
        return team.per_agent(self.num_streams, np.float32) if tracks_returns else {}

    def rows(
        self, state: Nest, observed: TeamObservation, decision: Decision, version: Any, step: Step
    ) -> tuple[Nest, list[Row]]:
        row = Row(observed, self._record(decision, version, step), decision.carry)
        endings = [self._ending(step.final, row, step.last)] if step.final else []
        return self._with_past_returns(state, [row, *endings])

    def upcoming(self, state: Nest, observed: TeamObservation) -> TeamObservation:
        """What each stream's next row will begin with, given what the environments show now."""
        return observed

    def _record(self, decision: Decision, version: Any, step: Step) -> StepRecord:
        versions = self._xp.full(len(step.valid), version, np.int32)
        outcome = step.reward, step.discount, step.acted
        return StepRecord(decision.actions, *outcome, {}, decision.extras, step.valid, versions)

    def _ending(self, final: TeamObservation, like: Row, keep: Array) -> Row:
        return Row(final, tree.map_structure(self._xp.zeros_like, like.record), like.carry, keep)

    def _with_past_returns(self, past: Nest, rows: list[Row]) -> tuple[Nest, list[Row]]:
        discount = self._spec.data.return_discount
        for index, row in enumerate(rows if discount is not None else []):
            valid = row.record.valid[:, None]
            now = {name: (discount * past[name] + row.record.reward[name]) * valid for name in past}
            past = now if row.keep is None else select_rows(row.keep, now, past, self._xp)
            rows[index] = row._replace(record=row.record._replace(past_return=past))
        return past, rows


class _Moves(NamedTuple):
    past_returns: Nest
    is_open: Array
    row: tuple[TeamObservation, StepRecord, Nest]


class TurnRecorder(Recorder):
    """Each agent of each environment makes a stream of its own moves, in which only it is present.

    A move stays open, and collects the agent's rewards, until its next turn or its end. So every
    system learns from turns as it does from steps.
    """

    def __init__(self, spec: LearnerSpec, num_envs: int, xp: Any = np) -> None:
        team = spec.team.spec
        self._agents = len(team.agents)
        super().__init__(spec, num_envs * self._agents, xp)
        seats = np.tile(np.eye(self._agents, dtype=bool), (num_envs, 1))
        ends = np.cumsum([group.size for group in team.groups.values()])[:-1]
        # For each group, `[streams, N]`: the slot of the stream's own agent.
        self._own = dict(zip(team.groups, np.split(seats, ends, axis=1), strict=True))

    def initial_state(self) -> _Moves:
        layout, count = self._spec.layout, self.num_streams
        record = layout.record.zeros(count)._replace(past_return={})
        row = layout.observed.zeros(count), record, layout.carry.zeros(count)
        return _Moves(super().initial_state(), np.zeros(count, bool), row)

    def rows(
        self, state: _Moves, observed: TeamObservation, decision: Decision, version: Any, step: Step
    ) -> tuple[_Moves, list[Row]]:
        assert step.final is not None and step.left is not None
        xp, moved, left = self._xp, self._streams(step.acted), self._streams(step.left)
        new = self._for_each_agent(
            (observed, self._record(decision, version, step), decision.carry)
        )
        observed, record, carry = select_rows(moved, new, state.row, xp)
        final, upcoming = self._for_each_agent((step.final, step.observed))
        goes_on = self._streams(_present(step.final)) | ~left
        reward, discount = {}, {}
        for name, own in self._own.items():
            earlier = xp.where(moved[:, None], np.float32(0), state.row[1].reward[name])
            reward[name] = earlier + own * new[1].reward[name]
            discount[name] = (own & goes_on[:, None]).astype(np.float32)
            last_view = final.observation[name]
            final.observation[name] = last_view._replace(present=last_view.present & own)
        record, is_open = record._replace(reward=reward, discount=discount), state.is_open | moved
        closing = is_open & (left | self._streams(_present(step.observed)))
        rows = [Row(observed, record, carry, closing)]
        if xp is not np or (closing & left).any():
            rows.append(self._ending(final, rows[0], closing & left))
        past_returns, rows = self._with_past_returns(state.past_returns, rows)
        observed = select_rows(closing & ~left, upcoming, observed, xp)
        return _Moves(past_returns, is_open & ~closing, (observed, record, carry)), rows

    def upcoming(self, state: _Moves, observed: TeamObservation) -> TeamObservation:
        return state.row[0]

    def _streams(self, by_group: dict[str, Array]) -> Array:
        return self._xp.concatenate(list(by_group.values()), axis=1).ravel()

    def _for_each_agent(self, nest: Nest) -> Nest:
        return tree.map_structure(lambda leaf: self._xp.repeat(leaf, self._agents, axis=0), nest)


class Recorders:
    """A recorder for each learner, which is shown only that learner's agents."""

    def __init__(self, specs: Mapping[str, LearnerSpec], num_envs: int, xp: Any = np) -> None:
        self._specs = specs
        self._recorders = {
            name: (Recorder if spec.is_in_lockstep else TurnRecorder)(spec, num_envs, xp)
            for name, spec in specs.items()
        }

    def make_writers(self) -> dict[str, Writer]:
        recorders = self._recorders.items()
        return {name: Writer(self._specs[name], each.num_streams) for name, each in recorders}

    def initial_state(self) -> dict[str, Nest]:
        return {name: each.initial_state() for name, each in self._recorders.items()}

    def rows(
        self,
        state: Mapping[str, Nest],
        observed: TeamObservation,
        decisions: Mapping[str, Decision],
        versions: Mapping[str, Any],
        step: Step,
    ) -> tuple[dict[str, Nest], dict[str, list[Row]]]:
        states, rows = {}, {}
        for name, recorder in self._recorders.items():
            seen, own = self._view(name, observed), self._own_step(name, step)
            arguments = state[name], seen, decisions[name], versions[name], own
            states[name], rows[name] = recorder.rows(*arguments)
        return states, rows

    def upcoming(
        self, state: Mapping[str, Nest], observed: TeamObservation
    ) -> dict[str, TeamObservation]:
        return {
            name: recorder.upcoming(state[name], self._view(name, observed))
            for name, recorder in self._recorders.items()
        }

    def _own(self, learner: str, by_group: Any) -> Any:
        return by_group and {name: by_group[name] for name in self._specs[learner].team.spec.groups}

    def _view(self, learner: str, observed: TeamObservation) -> TeamObservation:
        state = observed.state if self._specs[learner].data.uses_state else observed.state[:, :0]
        return TeamObservation(self._own(learner, observed.observation), state)

    def _own_step(self, learner: str, step: Step) -> Step:
        if len(step.reward) == len(self._specs[learner].team.spec.groups):
            return step
        fields = "reward", "discount", "acted", "left"
        return step._replace(
            observed=self._view(learner, step.observed),
            final=step.final and self._view(learner, step.final),
            **{field: self._own(learner, getattr(step, field)) for field in fields},
        )


def _present(observed: TeamObservation) -> dict[str, Array]:
    return {name: each.present for name, each in observed.observation.items()}
