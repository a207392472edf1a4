"""Recorders turn what environments did into the rows that the sequence writer takes."""

import numpy as np
import tree

from mava_like.batch import Nest
from mava_like.envs.team import Step
from mava_like.nodes.setup import Setup
from mava_like.replay.layout import Happened, Seen
from mava_like.replay.writer import SequenceWriter
from mava_like.stepping import Decision


class Recorder:
    """Each environment makes one stream of rows."""

    def __init__(self, setup: Setup, num_streams: int) -> None:
        data = setup.data
        stride = None if data.kind == "queue" else data.stride
        self._writer = SequenceWriter(setup.layout, num_streams, stride, data.burn_in)
        self._return_discount = data.return_discount
        self._past_return = setup.source.team.per_agent(num_streams, np.float32)

    def record(self, seen: Seen, decision: Decision, version: int, step: Step) -> None:
        happened = _happened(decision, version, step)
        self._add(seen, happened, decision.carry)
        if step.final:
            self._add_ending(step.final, happened, decision.carry, step.last)

    def flush(self, upcoming: Seen) -> np.ndarray:
        return self._writer.flush(upcoming)

    def _add(
        self, seen: Seen, happened: Happened, carry: Nest, keep: np.ndarray | None = None
    ) -> None:
        if self._return_discount is not None:
            for name, past in self._past_return.items():
                now = (self._return_discount * past + happened.reward[name]) * happened.valid[
                    :, None
                ]
                self._past_return[name] = (
                    now if keep is None else np.where(keep[:, None], now, past)
                )
            happened = happened._replace(past_return=dict(self._past_return))
        self._writer.add(seen, happened, carry, keep)

    def _add_ending(self, final: Seen, like: Happened, carry: Nest, keep: np.ndarray) -> None:
        self._add(final, tree.map_structure(np.zeros_like, like), carry, keep)


class TurnRecorder(Recorder):
    """Each agent of each environment makes a stream of its own moves, in which only it is present.

    A move stays open, and collects the agent's rewards, until its next turn or its end. So every
    system learns from turns as it does from steps.
    """

    def __init__(self, setup: Setup, num_envs: int) -> None:
        spec = setup.source.team.spec
        self._agents = len(spec.agents)
        super().__init__(setup, num_envs * self._agents)
        seats = np.tile(np.eye(self._agents, dtype=bool), (num_envs, 1))
        ends = np.cumsum([group.size for group in spec.groups.values()])[:-1]
        # For each group, `[streams, N]`: the slot of the stream's own agent.
        self._own = dict(zip(spec.groups, np.split(seats, ends, axis=1), strict=True))
        self._is_open = np.zeros(len(seats), bool)
        self._moves: tuple[Seen, Happened, Nest] | None = None

    def record(self, seen: Seen, decision: Decision, version: int, step: Step) -> None:
        assert step.final is not None and step.left is not None
        moved, left = self._streams(step.acted), self._streams(step.left)
        new = self._for_each_agent((seen, _happened(decision, version, step), decision.carry))
        before = self._moves or new
        seen, happened, carry = _where(moved, new, before)
        reward = {
            name: np.where(moved[:, None], 0, before[1].reward[name]) + own * new[1].reward[name]
            for name, own in self._own.items()
        }
        self._is_open |= moved
        final, upcoming = self._for_each_agent((step.final, step.seen))
        for name, own in self._own.items():
            final.observation[name].present[~own] = False
        goes_on = self._streams(_present(step.final)) | ~left
        discount = {name: np.float32(own & goes_on[:, None]) for name, own in self._own.items()}
        happened = happened._replace(reward=reward, discount=discount)
        closing = self._is_open & (left | self._streams(_present(step.seen)))
        self._add(seen, happened, carry, closing)
        if (closing & left).any():
            self._add_ending(final, happened, carry, closing & left)
        self._is_open &= ~closing
        self._moves = _where(closing & ~left, upcoming, seen), happened, carry

    def flush(self, upcoming: Seen) -> np.ndarray:
        assert self._moves is not None
        return super().flush(self._moves[0])

    def _streams(self, by_group: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate(list(by_group.values()), axis=1).ravel()

    def _for_each_agent(self, nest: Nest) -> Nest:
        return tree.map_structure(lambda leaf: np.repeat(leaf, self._agents, axis=0), nest)


def _happened(decision: Decision, version: int, step: Step) -> Happened:
    versions = np.full(len(step.valid), version, np.int32)
    return Happened(
        decision.actions,
        step.reward,
        step.discount,
        step.acted,
        {},
        decision.extras,
        step.valid,
        versions,
    )


def _present(seen: Seen) -> dict[str, np.ndarray]:
    return {name: each.present for name, each in seen.observation.items()}


def _where(mask: np.ndarray, chosen: Nest, other: Nest) -> Nest:
    def pick(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.where(mask.reshape(-1, *[1] * (first.ndim - 1)), first, second)

    return tree.map_structure(pick, chosen, other)
