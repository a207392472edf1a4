"""One table over several nodes. Each executor writes to its own, and the trainer reads from all.

The trainer's side holds the rules for the table as a whole. With each call it tells a shard how many
items it may take, and learns what it holds.
"""

import dataclasses
import itertools
import math
import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mava_like.graph import runtime
from mava_like.replay.service import Replay, StoreMaker, array_store, checked_priorities
from mava_like.replay.table import Sample, TableSpec

# While the trainer waits, each round of calls is held open twice as long as the last, within these.
# Short rounds pass an idle shard's allowance on to the others, and long ones cost little.
_SHORTEST_HOLD, _LONGEST_HOLD = 0.004, 0.064


class Allowance(NamedTuple):
    """The trainer's word to a shard. Calls can overtake each other, so only the latest counts."""

    serial: int = 0
    inserted: float = 0  # Executors may go on until the shard has taken so many items in all.
    max_priority: float = 1.0


class Stock(NamedTuple):
    """A shard's word to the trainer."""

    serial: int = 0
    inserted: int = 0
    restored: int = 0
    size: int = 0
    weight: float = 0.0  # Of all its items together, in a draw.
    max_priority: float = 1.0


class Route(NamedTuple):
    """The shards that one executor writes to, and which of them each of its environments has."""

    shards: Sequence[Any]
    of_env: np.ndarray

    @classmethod
    def of(cls, shards: Sequence[Any], executor: int, num_executors: int, envs: int) -> "Route":
        """An environment stays with one shard, which holds the earlier rows of its streams."""
        numbers = (executor * envs + np.arange(envs)) * len(shards) // (num_executors * envs)
        return cls(shards[numbers[0] : numbers[-1] + 1], numbers - numbers[0])


def shard_of(table: TableSpec, count: int) -> TableSpec:
    """Returns the table that each of so many shards holds."""
    # A queue's shard that is full must be able to give a whole sample, or all could wait for ever.
    own = table.sample_size * table.kind.reads_once
    capacity = own + math.ceil((table.capacity - own) / count)
    rows = dataclasses.replace(table.rows, streams=math.ceil(table.rows.streams / count))
    min_size = min(table.min_size, capacity)
    return dataclasses.replace(table, rows=rows, capacity=capacity, min_size=min_size)


class Shard(Replay):
    """The node that holds a part of a table."""

    def __init__(self, spec: TableSpec, seed: int = 0, store: StoreMaker = array_store) -> None:
        super().__init__(spec, seed, store)
        self._allowance = Allowance()
        self._serials = itertools.count(1)

    def wants_rollouts(self) -> bool:
        return runtime.hold_call(lambda: self._inserted < self._allowance.inserted)

    def report(self, allowance: Allowance, inserted: int = 0, seconds: float = 0.0) -> Stock:
        """Answers once it has taken so many items in all, or else after `seconds`."""
        self._follow(allowance)
        if inserted > self._inserted:
            runtime.current().wake_held_calls()
            runtime.hold_call(lambda: self._inserted >= inserted, seconds)
        counts = self._inserted, self._restored, self._filled()
        weight = self.size() if self._spec.kind.reads_once else self._rows.total_weight()
        return Stock(next(self._serials), *counts, weight, self._max_priority)

    def draw(self, allowance: Allowance, count: int) -> tuple[Stock, Sample | None]:
        self._sampled += count
        sample = self._store.sample(count) if count else None
        return self.report(allowance), sample

    def reprioritize(self, allowance: Allowance, keys: np.ndarray, priorities: np.ndarray) -> Stock:
        if len(keys):
            self._rows.update_priorities(keys, priorities)
        return self.report(allowance)

    def _follow(self, allowance: Allowance) -> None:
        self._allowance = max(self._allowance, allowance)
        self._max_priority = max(self._max_priority, allowance.max_priority)

    def _room(self) -> float:
        if self._spec.kind.reads_once:
            return super()._room()
        return self._allowance.inserted - self._inserted


class ShardedReplay:
    """Gives the trainer the samples that one `Replay` with all the shards' items would.

    Make it once the shards are restored. One thread may `sample` while another calls `finish_sample`.
    """

    def __init__(self, spec: TableSpec, shards: Sequence[Any], seed: int) -> None:
        self._spec, self._shards = spec, shards
        self._random = np.random.default_rng(seed)
        self._lock = threading.Lock()
        self._stocks = [Stock()] * len(shards)
        self._serials = itertools.count(1)
        self._sampled = self._trained = 0
        self._free_items = spec.min_size
        self._max_priority = 1.0
        self._hold = _SHORTEST_HOLD
        # The first round learns what was restored, and the second lets the executors begin.
        self._note([shard.report(Allowance()) for shard in shards])
        self._note(self._call_all("report"))

    def sample(self) -> Sample | None:
        """Returns `sample_size` items, or None if they are not due yet."""
        asked = time.monotonic()
        if not self._wait():
            return None
        held_seconds, self._hold = time.monotonic() - asked, _SHORTEST_HOLD
        count, shards = self._spec.sample_size, np.arange(len(self._shards))
        weights = np.array([stock.weight for stock in self._stocks])
        odds = weights / weights.sum()
        # Each place of the sample draws its shard, so every update in it sees all shards alike.
        if self._spec.kind.reads_once:
            owners = self._random.choice(np.repeat(shards, weights), count, replace=False)
        else:
            owners = self._random.choice(shards, count, p=odds)
        self._sampled += count
        counts = np.bincount(owners, minlength=len(shards)).tolist()
        stocks, samples = zip(*self._call_all("draw", counts), strict=True)
        self._note(stocks)
        return self._joined(samples, owners, odds)._replace(held_seconds=held_seconds)

    def finish_sample(self, keys: np.ndarray, priorities: np.ndarray | None = None) -> None:
        """Notes that a sample has been trained on, and sets its new priorities."""
        self._trained += len(keys)
        if self._spec.kind.on_policy:
            self._note(self._call_all("report"))
        elif priorities is not None and self._spec.kind.prioritized:
            priorities = checked_priorities(priorities)
            self._max_priority = max(self._max_priority, float(priorities.max()))
            owned = [keys["shard"] == shard for shard in range(len(self._shards))]
            own_keys, own = [keys["key"][x] for x in owned], [priorities[x] for x in owned]
            self._note(self._call_all("reprioritize", own_keys, own))

    def _wait(self) -> bool:
        while lacking := self._lacking():
            before, is_longest = self._total("inserted"), self._hold >= _LONGEST_HOLD
            share = math.ceil(lacking / len(self._shards))
            goals = [stock.inserted + share for stock in self._stocks]
            self._note(self._call_all("report", goals, [self._hold] * len(goals)))
            self._hold = min(2 * self._hold, _LONGEST_HOLD)
            if is_longest and self._total("inserted") == before:
                return False
        return True

    def _lacking(self) -> float:
        """How many more items must come before a sample is due."""
        with self._lock:
            return self._spec.items_lacking(self._total("size"), self._earning(), self._sampled)

    def _allowances(self) -> list[Allowance]:
        """Shares out the room that is left. Each shard gets some, so no executor blocks another."""
        with self._lock:
            if self._spec.kind.on_policy:
                room: float = self._spec.rollouts_wanted(self._total("inserted"), self._trained)
            else:
                room = self._spec.room_under_ratio(self._earning(), self._sampled)
            share, serial = float(np.ceil(room / len(self._shards))), next(self._serials)
            highest = max(self._max_priority, *(stock.max_priority for stock in self._stocks))
            return [Allowance(serial, stock.inserted + share, highest) for stock in self._stocks]

    def _earning(self) -> int:
        return self._total("inserted") - self._free_items

    def _total(self, field: str) -> int:
        return sum(getattr(stock, field) for stock in self._stocks)

    def _note(self, stocks: Sequence[Stock]) -> None:
        with self._lock:
            self._stocks = list(map(max, self._stocks, stocks))
            self._free_items = max(self._free_items, self._total("restored"))
            # A fast shard may overflow while the table as a whole is still filling.
            if (lacking := self._spec.min_size - self._total("size")) > 0:
                self._free_items = self._total("inserted") + lacking

    def _call_all(self, method: str, *arguments: Sequence[Any]) -> list[Any]:
        """Calls every shard at once, each with its allowance and its own of the arguments."""
        node = runtime.current()
        calls = zip(self._shards, self._allowances(), *arguments, strict=True)
        futures = [node.submit(partial(getattr(shard, method), *own)) for shard, *own in calls]
        return [node.result_of(future) for future in futures]

    def _joined(self, samples: Sequence[Any], owners: np.ndarray, odds: np.ndarray) -> Sample:
        like = samples[owners[0]].keys
        keys = np.empty(len(owners), [("shard", int), ("key", like.dtype, like.shape[1:])])
        keys["shard"] = owners
        columns = [
            np.empty((len(owners), *x.shape[1:]), x.dtype) for x in samples[owners[0]].columns
        ]
        probabilities = np.ones(len(owners))
        for shard in np.unique(owners):
            places, sample = np.flatnonzero(owners == shard), samples[shard]
            keys["key"][places] = sample.keys
            for column, own in zip(columns, sample.columns, strict=True):
                column[places] = own
            # These are the true odds even if `odds` was out of date.
            if self._spec.kind.prioritized:
                probabilities[places] = odds[shard] * sample.probabilities
        return Sample(columns, keys, probabilities)
