"""The variable source, and the client that keeps a copy of one variable fresh."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import Any

import tree

from mava_like.errors import CallError, suggestion
from mava_like.graph import runtime
from mava_like.graph.handle import with_deadline
from mava_like.host.clock import awake_seconds
from mava_like.nodes.counter import Counter, CounterClient
from mava_like.nodes.variable import JointVariable, Variable
from mava_like.rollout.query import LONE, Counts, trainer_steps

_LOG = logging.getLogger(__name__)

POLICY = "policy"
# More snapshots than this make the trainer wait for the evaluator, which bounds their memory.
_MAX_SNAPSHOTS = 16


class VariableSource:
    """Named, versioned values. It is a node of its own so that a fetch never waits for an update."""

    def __init__(self, counter: Counter | None = None, learners: Sequence[str] = ()) -> None:
        self._learners, self._steps_to_keep = learners, list[int]()
        self._counter_client = CounterClient(counter) if counter else None
        self._variables: dict[str, Variable] = {}
        self._snapshots: dict[int, Variable] = {}
        self._unreported_reads = 0

    def set(self, name: str, value: Any) -> int:
        """Sets a variable, and returns its version: 0 at first, then one more each time."""
        version = self._variables[name].version + 1 if name in self._variables else 0
        self._variables[name] = Variable(value, version)
        return version

    def add(self, name: str, amount: Any) -> int:
        """Adds to a number, an array or a nest of them. A new variable starts from zero."""
        if name in self._variables:
            amount = tree.map_structure(lambda a, b: a + b, self._variables[name].value, amount)
        return self.set(name, amount)

    def get(self, name: str) -> Any:
        if name not in self._variables:
            raise KeyError(f"There is no variable '{name}'.{suggestion(name, self._variables)}")
        self._unreported_reads += 1
        return self._variables[name].value

    def get_variables(self, names: Sequence[str]) -> list[Any]:
        """Acme's form of `get`: it waits until the variables exist. No name means the policy."""
        names = [name or POLICY for name in names or [POLICY]]
        runtime.wait_until(lambda: runtime.hold_call(lambda: {*names} <= self._variables.keys()))
        return [self.get(name) for name in names]

    def fetch(self, name: str, known_version: int | None, wait: bool = False) -> Variable | None:
        """Returns a variable, or None if the caller has its version. `wait` holds on a moment."""

        def is_new() -> bool:
            return name in self._variables and self._variables[name].version != known_version

        self._unreported_reads += 1
        return self._variables[name] if is_new() or (wait and runtime.hold_call(is_new)) else None

    def publish(self, policy: Variable, keep_for: Sequence[int] = (), learner: str = LONE) -> bool:
        """Sets the policy, and keeps it for these evaluation steps. Returns `has_room()`.

        A team's is `policy/TEAM`. Once every team has one, `policy` holds them all.
        """
        self._report_reads()
        self._steps_to_keep += keep_for
        if learner != LONE:
            self._variables[f"{POLICY}/{learner}"] = policy
            names = {each: f"{POLICY}/{each}" for each in self._learners}
            if not self._variables.keys() >= {*names.values()}:
                return True
            policy = JointVariable({each: self._variables[name] for each, name in names.items()})
        self._variables[POLICY] = policy
        self._snapshots.update(dict.fromkeys(self._steps_to_keep, policy))
        self._steps_to_keep.clear()
        runtime.show_status(policy_version=policy.version)
        return self._has_room()

    def has_room(self) -> bool:
        return runtime.hold_call(self._has_room)

    def oldest_snapshot(self, after_step: int) -> tuple[list[int], Variable] | None:
        """Drops the snapshots up to `after_step`. Returns the next, with the steps it stands for."""
        self._snapshots = {step: v for step, v in self._snapshots.items() if step > after_step}
        if not runtime.hold_call(lambda: bool(self._snapshots)):
            return None
        self._unreported_reads += 1
        oldest = self._snapshots[min(self._snapshots)]
        return [step for step, v in self._snapshots.items() if v is oldest], oldest

    def close(self) -> None:
        self._report_reads()

    def _report_reads(self) -> None:
        if self._counter_client and self._unreported_reads:
            self._counter_client.add(get_variables_calls=self._unreported_reads)
            self._unreported_reads = 0

    def _has_room(self) -> bool:
        return len({policy.version for policy in self._snapshots.values()}) < _MAX_SNAPSHOTS


class VariableClient:
    """A local copy of one variable, refreshed in the background.

    The first read of `value` or `version` blocks until the variable exists, so there is never a
    made-up value.

    Args:
        source: A `VariableSource`, or its handle.
        update_period: Calls of `update` between fetches. With 0, each call waits for the newest.
        timeout: The deadline of one fetch. A fetch that fails is logged and tried again.
        give_up_seconds: When fetches have failed for this long, `update` raises `CallError`.
        transform: Applied once to each new value, for example to put it on a device.
    """

    def __init__(
        self,
        source: VariableSource,
        name: str = POLICY,
        update_period: int = 1,
        *,
        timeout: float = 30.0,
        give_up_seconds: float = 120.0,
        transform: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        if update_period < 0:
            raise ValueError(f"update_period must be at least 0, but got {update_period}.")
        self._patient_source = source  # For the first fetch: the source may still be starting.
        self._source = with_deadline(source, min(timeout, give_up_seconds / 2))
        self._name = name
        self.update_period = update_period
        self._give_up_seconds = give_up_seconds
        self._transform = transform
        self._variable: Variable | None = None
        self._fetch: Future[Variable | None] | None = None
        self._fetch_began = 0.0
        self._failing_since: float | None = None
        self._calls = 0

    @property
    def value(self) -> Any:
        return self._current().value

    @property
    def version(self) -> int:
        return self._current().version

    @property
    def counts(self) -> Counts:
        """The run's counts when the policy was published."""
        return self._current().counts

    def update(self, wait: bool = False) -> None:
        """Counts a call, takes a fetch that has arrived, and starts one when it is due."""
        known = self.version
        self._calls += 1
        if wait or self.update_period == 0:
            if self._fetch:  # It began earlier, so it may not bring the newest.
                self._take(functools.partial(runtime.current().result_of, self._fetch))
            runtime.wait_until(self._fetch_now)
        elif self._fetch is None and self._calls >= self.update_period:
            self._calls, self._fetch_began = 0, awake_seconds()
            self._fetch = runtime.current().submit(lambda: self._source.fetch(self._name, known))
        if self._fetch and self._fetch.done():
            self._take(self._fetch.result)

    def trainer_steps(self, learners: Iterable[str]) -> dict[str, int]:
        """Returns the version of each learner's part of the policy."""
        counts = {**self.counts, "trainer_steps": self.version}
        return {name: trainer_steps(counts, name) for name in learners}

    def _current(self) -> Variable:
        if self._variable is None:
            self._keep(
                runtime.wait_until(lambda: self._patient_source.fetch(self._name, None, True))
            )
        assert self._variable is not None
        return self._variable

    def _fetch_now(self) -> bool:
        self._calls, self._fetch_began = 0, awake_seconds()
        if self._take(lambda: self._source.fetch(self._name, self.version)):
            return True
        runtime.sleep(0.1)
        return False

    def _take(self, outcome: Callable[[], Variable | None]) -> bool:
        self._fetch = None
        try:
            variable = outcome()
        except Exception as error:
            self._note_failure(error)
            return False
        self._failing_since = None
        if variable:
            self._keep(variable)
        return True

    def _keep(self, variable: Variable) -> None:
        self._variable = Variable(
            self._transform(variable.value), variable.version, variable.counts
        )
        if self._name == POLICY:
            runtime.show_status(policy_version=variable.version)

    def _note_failure(self, error: Exception) -> None:
        if self._failing_since is None:
            self._failing_since = self._fetch_began
            _LOG.warning("Fetching '%s' failed, and will be tried again: %s", self._name, error)
        if awake_seconds() - self._failing_since > self._give_up_seconds:
            raise CallError(
                f"'{self._name}' has not come from the variable source for more than "
                f"{self._give_up_seconds:g} s: {error}"
            ) from error
