"""An executor's way to the learners' tables."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future

import numpy as np

from mava_like.graph import runtime
from mava_like.nodes.interfaces import ReplayHandle
from mava_like.replay.shards import Route
from mava_like.replay.table import Block
from mava_like.rollout.spec import LearnerSpec


class ReplaySender:
    """Takes blocks to the shards. Blocks for replay travel while the next ones are played."""

    def __init__(
        self,
        specs: Mapping[str, LearnerSpec],
        shards: Mapping[str, Sequence[ReplayHandle]],
        executor: int,
        num_executors: int,
        num_envs: int,
    ) -> None:
        self._specs, self._executor, self._num_envs = specs, executor, num_envs
        self._routes = {
            name: Route.of(each, executor, num_executors, num_envs) for name, each in shards.items()
        }
        self.on_policy = [name for name, spec in specs.items() if spec.table.kind.on_policy]
        self._insertion: Future[None] | None = None

    def wait_until_wanted(self) -> None:
        """Returns once every on-policy learner lacks rollouts."""
        for name in self.on_policy:
            # The shard that is written last is the one that can know whether the batch is complete.
            runtime.wait_until(self._routes[name].shards[-1].wants_rollouts)

    def send(self, splits: Sequence[Mapping[str, Block]]) -> None:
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
        self, name: str, splits: Sequence[Mapping[str, Block]]
    ) -> list[tuple[ReplayHandle, Block]]:
        """Returns a block for each shard, with streams numbered across the whole run."""
        route, per_env = self._routes[name], self._specs[name].streams_per_env
        items = [each[name].items for each in splits]
        per_split = per_env * self._num_envs // len(splits)
        streams = np.concatenate([x[name].streams + n * per_split for n, x in enumerate(splits)])
        block = Block(
            np.concatenate(items) if len(items) > 1 else items[0],
            streams + self._executor * self._num_envs * per_env,
        )
        if len(route.shards) == 1:
            return [(route.shards[0], block)]
        owners = route.of_env[streams // per_env]
        return [(shard, block.pick(owners == n)) for n, shard in enumerate(route.shards)]


def _insert(left: list[tuple[ReplayHandle, Block]]) -> None:
    """Takes the tables in turn, so that one that is full keeps no other waiting."""

    def attempt() -> bool:
        taken = [replay.insert(*block) for replay, block in left]
        if not any(taken) and runtime.current().closing:
            raise runtime.Stopped  # The trainer may never make room again.
        left[:] = [(to, x.pick(np.s_[count:])) for (to, x), count in zip(left, taken, strict=True)]
        return any(taken)

    while left := [(replay, block) for replay, block in left if len(block.items)]:
        runtime.wait_until(attempt)
