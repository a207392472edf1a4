"""Which runs can share one compiled loop, and how many of them a device holds."""

import copy
import functools
import logging
from collections.abc import Collection, Sequence
from typing import Any

import jax
import numpy as np

from mava_like.batch import Nest
from mava_like.compute.acting import JointPolicy
from mava_like.compute.context import as_mapped, unpack_context
from mava_like.compute.shapes import equations_of
from mava_like.experiment.own_choices import traced_data_fields
from mava_like.experiment.plan import Plan
from mava_like.experiment.sizes import size_of
from mava_like.learning.hook_checks import blank_batch
from mava_like.rollout.query import LONE
from mava_like.system import System
from mava_like.systems import BUILT_IN

_LOG = logging.getLogger(__name__)

_KEY = np.zeros(2, np.uint32)
# A step in a compiled loop holds the environments' old state, their new one, and that of a reset.
_COPIES = 4


def is_mappable(plan: Plan) -> bool:
    settings = plan.experiment
    is_in_process = settings.launcher == "inline" and settings.trainer_devices == 1
    return plan.placement.is_compiled and is_in_process


def mappable_settings(plan: Plan, names: Collection[str]) -> list[str]:
    """Returns those of these settings that the systems can take as traced numbers.

    Settings are named as in config.json's `changes`, such as `system_config.learning_rate`.
    """
    found = []
    for learner, system in plan.policy.systems.items():
        prefix = _prefix(learner)
        own = [n.removeprefix(prefix) for n in names if n.startswith(prefix)]
        found += [prefix + name for name in own if _can_be_traced(system, name)]
    return sorted(found)


def map_settings(plan: Plan, names: Sequence[str]) -> None:
    """From now on, compiled code takes these settings from its context."""
    for learner, system in plan.policy.systems.items():
        prefix = _prefix(learner)
        system.mapped = {
            n.removeprefix(prefix): x for x, n in enumerate(names) if n.startswith(prefix)
        }


def stacked_bytes(plan: Plan) -> int:
    """An upper bound on the memory that each run adds to a stack."""
    environment: Any = plan.spec.game.environment
    shapes = () if plan.experiment.dataset else environment.make().shapes
    envs = plan.placement.feeding.envs_per_executor * size_of(shapes)
    updates = (
        jax.make_jaxpr(functools.partial(_act_and_update, x))(plan.policy.context({}))
        for x in plan.policy.systems.values()
    )
    return 2 * plan.replay_bytes + _COPIES * envs + sum(map(_bytes_computed, updates))


def _prefix(learner: str) -> str:
    return "system_config." if learner == LONE else f"teams.{learner}.config."


def _can_be_traced(system: System, name: str) -> bool:
    field = system.config.__dataclass_fields__.get(name)
    is_float = field and isinstance(getattr(system.config, name), float)
    if not is_float or field.metadata.get("fixed") or name in system.schedules:
        return False
    trial = copy.copy(system)
    trial.mapped = {name: 0}
    try:
        if type(system) not in BUILT_IN.values():  # A test does this for the built-in ones.
            context = JointPolicy({LONE: trial}).context({})
            jax.eval_shape(functools.partial(_act_and_update, trial), context)
        return not traced_data_fields(trial)
    except Exception as error:  # Such as Python's `if` on the setting.
        _LOG.debug("Each value of %s gets its own compiled code: %r", name, error)
        return False


def _act_and_update(system: System, packed: Any) -> Nest:
    system, context = as_mapped(system, packed), unpack_context(packed, False)
    state = system.init(_KEY)
    return system.update(state, blank_batch(system, state, _KEY, context), _KEY, context)


def _bytes_computed(program: Any) -> int:
    """Counts every array, as if none were fused or freed."""
    shapes = (variable.aval for each in equations_of(program) for variable in each.outvars)
    return size_of([x for x in shapes if isinstance(getattr(x, "dtype", None), np.dtype)])
