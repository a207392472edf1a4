"""An executor's way to the learners' tables."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future

import numpy as np

from mava_like.graph import runtime
from mava_like.replay.rows import Block
from mava_like.replay.service import Replay
from mava_like.replay.shards import Route
from mava_like.rollout.spec import LearnerSpec
from mava_like.rollout.writer import Written


class ReplaySender:
    """Takes blocks to the shards. Blocks for replay travel while the next ones are played."""

    def __init__(self, specs: Mapping[str, LearnerSpec], routes: Mapping[str, Route]) -> None:
        self._specs, self._routes = specs, routes
        self.on_policy = [name for name, spec in specs.items() if spec.table.kind.on_policy]
        self._insertion: Future[None] | None = None

    def wait_until_wanted(self) -> None:
        """Returns once every on-policy learner lacks rollouts."""
        for name in self.on_policy:
            # The shard that is written last is the one that can know whether the batch is complete.
            runtime.wait_until(self._routes[name].shards[-1].wants_rollouts)

    def send(self, splits: Sequence[Mapping[str, Written]]) -> None:
        """Takes each learner's block, for each split of the executor's environments."""
        addressed = {name: self._addressed(name, splits) for name in self._routes}
        # Whether another rollout is wanted depends on this one.
        _insert([each for name in self.on_policy for each in addressed.pop(name)])
        if others := [each for own in addressed.values() for each in own]:
            self._insertion = runtime.current().submit(lambda: _insert(others))

    def finish(self) -> None:
        """Waits until the last blocks have arrived."""
        insertion, self._insertion = self._insertion, None
        if insertion:
            runtime.current().result_of(insertion)

    def _addressed(
        self, name: str, splits: Sequence[Mapping[str, Written]]
    ) -> list[tuple[Replay, Block | np.ndarray]]:
        """Returns what each shard gets from each split."""
        route, per_env = self._routes[name], self._specs[name].streams_per_env
        owners = np.split(np.repeat(route.of_env, per_env), len(splits))
        addressed: list[tuple[Replay, Block | np.ndarray]] = []
        for of_stream, written in zip(owners, (each[name] for each in splits), strict=True):
            shards = range(of_stream[0], of_stream[-1] + 1)
            if len(shards) == 1:  # Picking would copy.
                whole = written if isinstance(written, Block) else written.items
                addressed.append((route.shards[shards[0]], whole))
            else:
                addressed += [(route.shards[n], written.pick(of_stream == n)) for n in shards]
        return addressed


def _insert(addressed: list[tuple[Replay, Block | np.ndarray]]) -> None:
    """Takes the tables in turn, so that one that is full keeps no other waiting."""
    left = [(to, to.write(x) if isinstance(x, Block) else x) for to, x in addressed]

    def attempt() -> bool:
        taken = [replay.insert(items) for replay, items in left]
        if not any(taken) and runtime.current().closing:
            raise runtime.Stopped  # The trainer may never make room again.
        left[:] = [(to, items[count:]) for (to, items), count in zip(left, taken, strict=True)]
        return any(taken)

    while left := [(replay, items) for replay, items in left if len(items)]:
        runtime.wait_until(attempt)
