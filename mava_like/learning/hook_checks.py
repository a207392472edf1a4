"""Refuses a hook that would be ignored, or that returns the wrong thing.

The checks run while an update is traced, so they cost a run nothing.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array, Batch, Nest
from mava_like.errors import UsageError, users_line
from mava_like.learning import teams
from mava_like.system import Context, Count, System

_LACKS = {
    "policy_loss": "only the PPO family has a surrogate loss",
    "value_loss": "its critics are categorical, and learn by cross-entropy",
}
_HOOKS = "extra_params", "extra_loss", "rewards", "optimizer", *_LACKS
_BUILT_IN = "mava_like.learning.", "mava_like.systems."


def is_overridden(system: System, hook: str) -> bool:
    owner = next((base for base in type(system).__mro__ if hook in vars(base)), None)
    return owner is not None and not owner.__module__.startswith(_BUILT_IN)


def require_offered(system: Any) -> None:
    lacks = {"policy_loss": not hasattr(system, "_checked_policy_loss")}
    lacks["value_loss"] = getattr(system.config, "num_atoms", 1) > 1
    reasons = {hook: reason for hook, reason in _LACKS.items() if lacks[hook]}
    reasons |= dict.fromkeys(system.unused_hooks, "it learns no values")
    for hook, reason in reasons.items():
        if is_overridden(system, hook):
            name = type(system).__name__
            raise UsageError(f"--system: {name}.{hook}() would have no effect, since {reason}.")


def try_hooks(system: System) -> None:
    """Traces an update of a system that overrides any hook, so that a fault shows before the run."""
    if not (hooks := [f"{hook}()" for hook in _HOOKS if is_overridden(system, hook)]):
        return

    def update(key: Array, count: Array) -> None:
        exact, state = Count(*jnp.zeros(2, jnp.uint32)), system.init(key)
        context = Context(count, count, count, count, False, jnp.int32(0), exact, exact)
        system.update(state, blank_batch(system, state, key, context), key, context)

    try:
        jax.eval_shape(update, np.zeros(2, np.uint32), np.float32(1))
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"--system: an update failed with the hooks {', '.join(hooks)}.{users_line(error)} "
            f"{type(error).__name__}: {error}"
        ) from error


def blank_batch(system: System, state: Nest, key: Array, context: Context) -> Batch:
    """Returns a batch of the shapes that `update` gets, for tracing it."""

    def repeated(nest: Nest, *leading: int) -> Nest:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (*leading, *x.shape[1:])), nest)

    spec, data = system.spec, system.data
    count, length = data.batch_size, data.burn_in + data.length
    observation = {name: teams.blank_observation(group) for name, group in spec.groups.items()}
    carry = jax.tree.map(lambda x: x[None], system.initial_carry())
    action, _, extras = system.act(system.policy(state), carry, observation, key, context)
    floats = {name: jnp.zeros((count, length, g.size)) for name, g in spec.groups.items()}
    return Batch(
        observation=repeated(observation, count, length + 1),
        state=jnp.zeros((count, length + 1, spec.state_size * data.uses_state)),
        action=repeated(action, count, length),
        reward=floats,
        discount=floats,
        acted={name: x > 0 for name, x in floats.items()},
        past_return={} if data.return_discount is None else floats,
        extras=repeated(extras, count, length),
        valid=jnp.ones((count, length), bool),
        version=jnp.zeros((count, length), jnp.int32),
        carry=repeated(carry, count),
        weight=jnp.ones(count),
    )


def elementwise(hook: str, losses: Any, like: Array) -> Array:
    if getattr(losses, "shape", None) != like.shape:
        raise _refusal(hook, f"a loss for each element, of shape {_shown(like)}", losses)
    return losses


def checked_optimizer(optimizer: Any) -> Any:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise _refusal("optimizer", "an optax transformation, such as optax.adam(1e-3)", optimizer)
    return optimizer


def checked_params(params: Nest) -> Nest:
    for leaf in jax.tree.leaves(params):
        if not jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating):
            kind = getattr(leaf, "dtype", type(leaf).__name__)
            raise UsageError(
                f"--system: extra_params() must return a pytree of floats, not of {kind}."
            )
    return jax.tree.map(jnp.asarray, params)


def checked_rewards(rewards: Any, like: dict[str, Array]) -> dict[str, Array]:
    if not isinstance(rewards, Mapping) or _shown(rewards) != _shown(like):
        raise _refusal("rewards", f"an array for each group, as {_shown(like)}", rewards)
    return {name: jnp.asarray(rewards[name], jnp.float32) for name in like}


def checked_loss(answer: Any) -> tuple[Array, dict[str, Array]]:
    """Also adds the loss to the metrics."""
    is_pair = (
        isinstance(answer, tuple | list) and len(answer) == 2 and isinstance(answer[1], Mapping)
    )
    if not is_pair or not all(_shown(x) == "[]" for x in (answer[0], *answer[1].values())):
        raise _refusal("extra_loss", "a scalar loss and a dict of scalar metrics", answer)
    metrics = {"extra_loss": answer[0], **answer[1]}
    return answer[0], {name: jnp.asarray(x, jnp.float32) for name, x in metrics.items()}


def merged(metrics: dict[str, Array], extra: dict[str, Array]) -> dict[str, Array]:
    for name in metrics.keys() & extra.keys():
        raise UsageError(
            f"--system: extra_loss() needs another name for '{name}', which the system records."
        )
    return metrics | extra


def _refusal(hook: str, expected: str, given: Any) -> UsageError:
    return UsageError(f"--system: {hook}() must return {expected}, but it gave {_shown(given)}.")


def _shown(value: Any) -> str:
    """Shows an array as its shape."""
    if isinstance(value, Mapping):
        return (
            "{"
            + ", ".join(f"{key!r}: {_shown(value[key])}" for key in sorted(value, key=str))
            + "}"
        )
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_shown, value))})"
    if hasattr(value, "shape") or isinstance(value, int | float):
        return str(list(np.shape(value)))
    return "None" if value is None else f"a {type(value).__name__}"
