"""Refuses a system that searches, where its search could not run or would cheat."""

from typing import Any

import jax
import numpy as np

from mava_like.envs import models
from mava_like.envs.adapters.base import Adapter
from mava_like.errors import UsageError
from mava_like.experiment.config import Experiment
from mava_like.system import System

_PROBE_COPIES = 128
_HIDDEN = (
    "some of its state is hidden from the players, so a search on the true state would cheat. "
    "Use ppo, with --magnet_cost in self-play"
)


def check_search(system: System, environment: Adapter, given: Experiment) -> None:
    if not system.searches:
        return
    if given.inference == "central":
        raise UsageError("--inference=central cannot search, since that node has no environment.")
    if given.dataset:
        raise UsageError("--dataset: a system that searches learns only from its own search.")
    if getattr(system.config, "num_simulations", 1) < 1:
        raise UsageError(
            "--num_simulations must be at least 1 in training, which learns from them."
        )
    if reason := search_obstacle(environment):
        name = type(system).__name__.lower()
        raise UsageError(f"--system: {name} cannot search in this environment: {reason}.")


def search_obstacle(environment: Any) -> str | None:
    """Says why no system can search in it."""
    team = environment.team
    first, *others = team.agent_spaces.values()
    if environment.hides_information:
        return _HIDDEN
    if not environment.is_traceable:
        return (
            "a search steps copies of the state inside compiled code, which needs an environment in "
            f"JAX, and this one is {environment.api}"
        )
    if environment.make.has_64_bits:
        return "it computes with 64 bits, and a search has 32"
    if others and not (team.spec.turn_based and others == [first]):
        return "it needs one agent, or two with equal spaces who take turns"
    envs = environment.traced(_PROBE_COPIES)
    state, observed = jax.jit(envs.reset)(np.uint32(0))
    features, legal, present = (
        np.concatenate(parts, axis=1) for parts in zip(*observed.observation.values(), strict=True)
    )
    movers = np.arange(_PROBE_COPIES), present.argmax(axis=1)
    found = models.probe(envs.model(state), features[movers], legal[movers])
    if others and not found.is_zero_sum:
        return "one side's gain is not always the other's loss"
    return _HIDDEN if found.hides_information else None
