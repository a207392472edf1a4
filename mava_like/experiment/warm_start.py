"""`--init_from`: the arrays of an earlier run that take the place of a new run's fresh ones."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mava_like.batch import Nest
from mava_like.compute.learner import named_arrays, require_fit
from mava_like.errors import UsageError, blaming
from mava_like.experiment.plan import Plan
from mava_like.policies.assembly import PolicySettings
from mava_like.policies.weights import find_checkpoint
from mava_like.rollout.query import LONE
from mava_like.runs.arrays import Arrays
from mava_like.runs.checkpoints import POLICY, STATE
from mava_like.runs.folder import saved_settings
from mava_like.runs.saved_policy import SavedPolicy
from mava_like.runs.saved_values import as_json

_LOG = logging.getLogger(__name__)

_MAGNET = re.compile(r"^([^/]+/)?magnet/")  # Maybe after a team's name.


def warm_start(plan: Plan) -> Arrays:
    if plan.experiment.init_from is None:
        return {}
    run_dir, name = dataclasses.astuple(SavedPolicy.of(plan.experiment.init_from))
    with blaming("--init_from"):
        saved, checkpoint = saved_settings(run_dir, {}), find_checkpoint(run_dir, name)
        try:
            if checkpoint.parts(STATE) and not _is_of_cloning(saved, plan):
                arrays = _without_optimizers(plan.state_shapes, checkpoint.read(STATE))
            else:
                arrays = _from_policy(plan, checkpoint.read(POLICY))
                _LOG.info("%s holds only a policy, so any critic starts afresh.", checkpoint.path)
        except UsageError as error:
            cause = PolicySettings.among(saved).other_team_size(
                plan.spec.game.environment.team.spec
            )
            others = "; ".join(_other_networks(plan, saved))
            raise UsageError(f"{error}{cause}" + (others and f" There, {others}.")) from None
    if others := "; ".join(_other_networks(plan, saved)):
        _LOG.warning("--init_from: the weights fit, but may act differently. There, %s.", others)
    return arrays


def _is_of_cloning(saved: Mapping[str, Any], plan: Plan) -> bool:
    """Of `bc` and `implicit_q`, another system can use only the policy."""
    return saved["system"] in ("bc", "implicit_q") and saved["system"] != plan.experiment.system


def _other_networks(plan: Plan, saved: Mapping[str, Any]) -> list[str]:
    if LONE not in plan.policy.systems:
        return []
    config, theirs = plan.policy.systems[LONE].config, saved["system_config"]
    fixed = (field.name for field in dataclasses.fields(config) if field.metadata.get("fixed"))
    differing = (n for n in fixed if n in theirs and theirs[n] != as_json(getattr(config, n)))
    return [f"--{name} was {theirs[name]}" for name in differing]


def _without_optimizers(shapes: Nest, saved: Arrays) -> Arrays:
    """Also leaves out the integers, in which systems count their updates."""

    def is_optimizer(node: Any) -> bool:
        return type(node).__module__.startswith("optax")

    marked = named_arrays(jax.tree.map(is_optimizer, shapes, is_leaf=is_optimizer))
    fresh = tuple(f"{name}/" for name, is_fresh in marked.items() if is_fresh)
    wanted, given = (
        {name: x for name, x in arrays.items() if not name.startswith(fresh)}
        for arrays in (named_arrays(shapes), saved)
    )
    # A magnet starts at the actor, whether or not the earlier run had one.
    given = {name: x for name, x in given.items() if not _MAGNET.search(name)}
    for name in filter(_MAGNET.search, wanted):
        if (actor := _MAGNET.sub(r"\1actor/", name, count=1)) in given:
            given[name] = given[actor]
    require_fit(wanted, given)
    return {name: x for name, x in given.items() if x.ndim or x.dtype.kind not in "iu"}


def _from_policy(plan: Plan, saved: Arrays) -> Arrays:
    """Finds where the state holds each of the policy's arrays, which includes target networks."""
    places: dict[str, list[str]] = {}

    def trace(key: Any) -> Nest:
        fresh = plan.policy.init(key)
        state, policy = named_arrays(fresh), plan.policy.params(fresh)
        for name, array in named_arrays(policy).items():
            places[name] = [place for place, held in state.items() if held is array]
        return policy

    require_fit(named_arrays(jax.eval_shape(trace, np.zeros(2, np.uint32))), saved)
    if not all(places.values()):
        raise UsageError(
            "This checkpoint holds only a policy, which the system computes from its state. "
            "Start from the latest checkpoint instead."
        )
    return {place: saved[name] for name in places for place in places[name]}
