"""The shares of time spent working and waiting, as fields of records."""

import time
from collections.abc import Mapping

from mava_like.graph import runtime
from mava_like.graph.handle import Handle, time_use_of
from mava_like.graph.time_use import TimeUse

# Asking costs a call for each service, which would slow a trainer that logs often.
_SERVICE_SECONDS = 5.0


class TimeShares:
    """Measures this node, and services, which write no records of their own."""

    def __init__(self, services: Mapping[str, object] | None = None) -> None:
        self._services = {n: s for n, s in (services or {}).items() if isinstance(s, Handle)}
        self._before: dict[str, TimeUse] = {}
        self._services_due = 0.0

    def since_last(self) -> dict[str, float]:
        now = {"": runtime.current().time_use()}
        if time.monotonic() >= self._services_due:
            self._services_due = time.monotonic() + _SERVICE_SECONDS
            now |= {f"/{name}": time_use_of(each) for name, each in self._services.items()}
        fields = {}
        for suffix, use in now.items():
            working = fields[f"working_share{suffix}"] = use.working_share(self._before.get(suffix))
            fields[f"waiting_share{suffix}"] = round(1 - working, 3)
        self._before |= now
        return fields
