"""Lets Acme's code read a run's weights and play its policy. docs/coming-from.md shows how."""

from collections.abc import Sequence
from typing import Any

import acme

from mava_like.nodes.variables import VariableSource
from mava_like.policies.saved import Policy

acme.VariableSource.register(VariableSource)


class AcmeVariableSource(acme.VariableSource):
    """Gives the variable source's handle the type that Acme's own clients ask for."""

    def __init__(self, source: VariableSource) -> None:
        self._source = source

    def get_variables(self, names: Sequence[str]) -> list[Any]:
        return self._source.get_variables(list(names))


class AcmeActor(acme.Actor):
    """A trained policy, for `acme.EnvironmentLoop`. It does not learn."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def select_action(self, observation: Any) -> Any:
        return self._policy.act(observation)

    def observe_first(self, timestep: Any) -> None:
        self._policy.reset()

    def observe(self, action: Any, next_timestep: Any) -> None:
        pass

    def update(self, wait: bool = False) -> None:
        pass
