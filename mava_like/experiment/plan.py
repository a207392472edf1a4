"""A run with nothing left open. `planning.py` makes one from an `Experiment`."""

import abc
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from mava_like.batch import Nest
from mava_like.compute.acting import JointPolicy
from mava_like.compute.compilation import SharedCode
from mava_like.compute.exploitability import Exploitability
from mava_like.datasets import reading
from mava_like.datasets.rows import RecordedRows
from mava_like.experiment.config import CODE, Experiment
from mava_like.experiment.tables import Feeding
from mava_like.graph.program import Program
from mava_like.host import references
from mava_like.nodes.training_node import Training
from mava_like.policies import fixed
from mava_like.rollout.game import Game
from mava_like.rollout.spec import RunSpec
from mava_like.runs import saved_values
from mava_like.runs.ranking import Ranking
from mava_like.runs.saved_policy import SavedPolicy
from mava_like.runs.sources import RECORDED, Source


@dataclasses.dataclass(frozen=True)
class Placement(abc.ABC):
    """Where the environments are stepped. Each kind checks what it needs, and wires its own nodes."""

    feeding: Feeding
    is_compiled: ClassVar[bool]

    @abc.abstractmethod
    def check(self, request: Experiment, game: Game, launcher: str) -> None:
        """Refuses a run that could not work here."""

    @abc.abstractmethod
    def replay_nodes(self, learner: str) -> list[str]:
        """Names the nodes that hold this learner's table."""

    @abc.abstractmethod
    def add_workers(self, program: Program, plan: "Plan", training: Training) -> list[str]:
        """Adds the trainers and whatever feeds them, and returns the trainers' names."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that the wiring needs to know about a run."""

    given: Experiment  # As the user made it.
    experiment: Experiment  # The settings in force, for config.json.
    run_dir: Path
    policy: JointPolicy
    spec: RunSpec
    eval_game: Game
    placement: Placement
    ranking: Ranking
    state_shapes: Nest
    replay_bytes: int
    conventions: tuple[str, ...]
    sources: Mapping[str, Source]
    evaluated_against: str | None  # In plain self-play, `random`.
    recorded: Mapping[str, Mapping[str, RecordedRows]]  # By flag, then by learner.
    exploitability: Exploitability | None
    code: SharedCode = dataclasses.field(default_factory=SharedCode)
    pause_at: int | None = None  # Executor steps at which this launch ends, short of the run's end.

    @property
    def limits(self) -> dict[str, float]:
        """The counts that end the run."""
        settings = self.experiment
        ends = {"executor_steps": settings.max_steps, "trainer_steps": settings.max_updates}
        if self.pause_at:
            ends["trainer_steps" if settings.dataset else "executor_steps"] = self.pause_at
        return settings.limits | {name: end for name, end in ends.items() if end}

    def saved_settings(self) -> dict[str, Any]:
        """The settings in force, as config.json holds them."""
        sources = {part: source.as_json() for part, source in self.sources.items()}
        found: dict[str, Any] = {"evaluated_against": self.evaluated_against, "sources": sources}
        traits = self.spec.game.environment.team.traits
        found |= {"codes": list(traits.codes), "zero_sum": traits.zero_sum}
        return as_saved(self.experiment) | {"conventions": list(self.conventions)} | found


def fields_of(experiment: Experiment) -> dict[str, Any]:
    """Leaves out the fields that a subclass adds."""
    return {field.name: getattr(experiment, field.name) for field in dataclasses.fields(Experiment)}


def as_saved(experiment: Experiment) -> dict[str, Any]:
    values = fields_of(experiment)
    del values["run_dir"]
    if experiment.init_from:
        values["init_from"] = SavedPolicy.of(experiment.init_from).as_json()
    values |= {name: reading.spelled(str(values[name])) for name in RECORDED if values[name]}
    values["teams"] = fixed.saved_teams(experiment.teams)
    values["opponents"] = fixed.saved_opponents(experiment.opponents)
    values["sinks"] = [references.spell(sink) for sink in values["sinks"] if isinstance(sink, str)]
    return saved_values.as_json(values | {n: references.spell(values[n]) for n in CODE})
