"""The optimisers that `--optimizer` names, and a step of gradient descent."""

from collections.abc import Callable
from typing import Any

import jax
import optax

from mava_like.batch import Nest
from mava_like.learning.tracing import is_on

_ADAMW_DECAY = 0.01
_MUON_RMS = 0.2  # The size of Adam's usual step, so that one learning rate suits both.


def make_optimizer(
    config: Any, rate: Any = None, epsilon: float = 1e-8
) -> optax.GradientTransformation:
    """Clips the gradient, then applies the config's rule. Weight decay leaves out vectors.

    Args:
        rate: A number or an optax schedule, in place of the config's learning rate.
        epsilon: Of the denominator, in the rules that divide by the gradient's size.
    """
    rate, decay = config.learning_rate if rate is None else rate, config.weight_decay
    if decay is None:
        decay = _ADAMW_DECAY if config.optimizer == "adamw" else 0.0
    clip = optax.clip_by_global_norm(config.max_gradient_norm)
    if config.optimizer == "adamw":
        return optax.chain(clip, optax.adamw(rate, eps=epsilon, weight_decay=decay, mask=_matrices))
    if config.optimizer == "muon":
        return optax.chain(
            clip, optax.contrib.muon(rate, weight_decay=decay, consistent_rms=_MUON_RMS)
        )

    def with_l2(gradients: Nest, params: Nest) -> Nest:
        clipped, _ = clip.update(gradients, optax.EmptyState())
        return jax.tree.map(lambda g, w: g + decay * w if w.ndim > 1 else g, clipped, params)

    # Both first stages have the same empty state, so a run may change its decay when it resumes.
    first = optax.stateless(with_l2) if is_on(decay) else clip
    return optax.chain(first, getattr(optax, config.optimizer)(rate, eps=epsilon))


def _matrices(params: Nest) -> Nest:
    return jax.tree.map(lambda weights: weights.ndim > 1, params)


def apply_gradients(
    optimizer: optax.GradientTransformation, gradients: Nest, params: Nest, state: Nest
) -> tuple[Nest, Nest]:
    """Returns the next params and optimiser state."""
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state


def descend(
    optimizer: optax.GradientTransformation, loss: Callable[[Nest], Any], params: Nest, state: Nest
) -> tuple[Nest, Nest, Any]:
    """Takes one step on `loss(params) -> (value, aux)`. Returns params, optimiser state and aux."""
    gradients, aux = jax.grad(loss, has_aux=True)(params)
    return *apply_gradients(optimizer, gradients, params, state), aux
