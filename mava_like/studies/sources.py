"""Keeps a study from mixing runs whose files, suites or saved opponents differ."""

from collections.abc import Iterable, Mapping
from typing import Any

from mava_like.experiment.config import Experiment
from mava_like.experiment.planning import versions_of
from mava_like.experiment.sources import PinnedExperiment, Versions, require_same
from mava_like.runs import sources

_ADVICE = (
    f"Each run has a copy of its files in its {sources.FOLDER}/. Restore those, use another "
    "--study_dir, or add --mix_sources, under which a report keeps the versions apart."
)


class SameSources:
    """Knows the versions that a study's runs began with, and those that this sweep has checked."""

    def __init__(self, configs: Iterable[Mapping[str, Any]], may_mix: bool) -> None:
        self._may_mix = may_mix
        self._known: list[Versions] = []
        self.latest: dict[tuple[str, str], str] = {}  # Of each source, as it was last seen.
        for config in configs:
            self._note(sources.versions_by_name(config))

    def pinned(self, experiment: Experiment) -> Experiment:
        """Refuses an experiment whose sources have changed. Its run will check them once more."""
        self.latest |= (now := versions_of(experiment))
        if self._may_mix:
            return experiment
        for before in self._known:
            require_same(before, now, _ADVICE)
        self._note(now)
        fields: dict[str, Any] = {**vars(experiment), "versions": now}
        return PinnedExperiment(**fields)

    def are_current(self, versions: Versions) -> bool:
        return versions.items() <= self.latest.items()

    def _note(self, versions: Versions) -> None:
        if versions not in self._known:
            self._known.append(versions)
