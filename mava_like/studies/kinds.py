"""Sorts a sweep's runs into kinds. Those of one kind can share a process and its compiled loop."""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

import jax

from mava_like.errors import UsageError
from mava_like.experiment import mapping
from mava_like.experiment.config import Experiment
from mava_like.experiment.plan import Plan, as_saved
from mava_like.experiment.planning import make_plan, plan_like
from mava_like.host import machine
from mava_like.runs import history

MAX_WIDTH = 1024
_USABLE_MEMORY = 0.6  # The rest is for the compiler, the processes, and what the estimate misses.


class Kind(NamedTuple):
    """Runs that differ only in their seed and in the `mapped` settings."""

    key: str
    mapped: tuple[str, ...]
    run_bytes: int  # What each run adds to a stack, or 0 if the runs are not to be stacked.
    on_gpu: bool


class Kinds:
    """Plans the first run of each kind in full, and the others after its model.

    Args:
        varied: The settings that differ within the study, by their full names.
        vectorize: As the flag. With 1, no run has a kind.
        widest: The limit on a stack's runs without that flag.
    """

    def __init__(self, varied: Iterable[str], vectorize: int | None, widest: int) -> None:
        self._varied, self._vectorize = list(varied), vectorize
        self._known: dict[tuple[str, ...], dict[str, Kind | None]] = {}  # By what is mapped.
        self._model: tuple[Kind, Plan] | None = None  # Only the last, since a plan can be large.
        self._widest = vectorize or widest

    @property
    def found(self) -> list[Kind | None]:
        return [kind for kinds in self._known.values() for kind in kinds.values()]

    def plan(self, experiment: Experiment) -> Plan:
        """Makes every check that `make_plan` does, and notes the experiment's kind."""
        kind, model = self._model or (None, None)
        is_alike = kind and kind.key == _key(experiment, kind.mapped)
        if model and is_alike and (plan := plan_like(model, experiment)):
            return plan
        plan, mapped, kind = make_plan(experiment), tuple[str, ...](), None
        if self._vectorize != 1 and mapping.is_mappable(plan):
            mapped = tuple(mapping.mappable_settings(plan, self._varied))
            mapping.map_settings(plan, mapped)
            on_gpu = experiment.trainer_device != "cpu" and jax.default_backend() != "cpu"
            # A stack is no faster on a CPU, and its runs would share their --max_seconds.
            is_stacked = self._vectorize or (on_gpu and not experiment.max_seconds)
            run_bytes = mapping.stacked_bytes(plan) if is_stacked else 0
            kind = Kind(_key(experiment, mapped), mapped, run_bytes, on_gpu)
            self._model = kind, plan
        self._known.setdefault(mapped, {})[_key(experiment, mapped)] = kind
        return plan

    def of(self, experiment: Experiment) -> Kind | None:
        """None stands for a run that needs a process to itself."""
        for mapped, kinds in self._known.items():
            if (key := _key(experiment, mapped)) in kinds:
                return kinds[key]
        if not any(self.found):
            return None
        try:
            self.plan(experiment)
        except UsageError:  # A trial of a search. Its own process will name the cause.
            return None
        return self.of(experiment)

    def width(self, kind: Kind | None, processes: int) -> int:
        """The most runs of this kind that each of so many processes may stack."""
        if not kind or not kind.run_bytes:
            return 1
        memory = machine.memory_bytes()
        if kind.on_gpu:
            memory = jax.devices()[0].memory_stats()["bytes_limit"]
        return max(min(int(_USABLE_MEMORY * memory / processes / kind.run_bytes), self._widest), 1)


def _key(experiment: Experiment, mapped: Collection[str]) -> str:
    values = history.settings_in(as_saved(experiment) | {"sources": {}}) | {"seed": None}
    numbers = {name: None for name in mapped if type(values.get(name)) in (int, float)}
    return json.dumps([values | numbers, sorted(numbers)], sort_keys=True)
