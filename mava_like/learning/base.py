"""What all built-in systems share: their common settings, and the parts that a subclass may replace."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import optax

from mava_like.batch import Array, Nest
from mava_like.learning.losses import squared_error
from mava_like.settings import setting
from mava_like.system import System


@dataclasses.dataclass(frozen=True)
class BaseConfig:
    """The settings of every built-in system."""

    learning_rate: float = setting(1e-3, "The step size, or a schedule: linear:3e-4:0.", above=0)
    max_gradient_norm: float = setting(10.0, "Larger gradients are scaled down to this.", above=0)
    discount: float = setting(0.99, "Per step.", minimum=0, maximum=1)
    hidden_sizes: tuple[int, ...] = setting((64, 64), "Layer widths.", minimum=1, fixed=True)


@dataclasses.dataclass(frozen=True)
class RecurrentConfig(BaseConfig):
    """The same for a system that may have memory."""

    recurrent: bool = setting(False, "Adds a GRU, and trains on sequences.", fixed=True)
    recurrent_size: int = setting(64, "The GRU's width.", minimum=1, fixed=True)
    normalize_observations: bool = setting(True, "By their running moments.", fixed=True)


class BaseSystem(System):
    """The base of every built-in system."""

    def value_loss(self, prediction: Array, target: Array) -> Array:
        """Returns the loss of each scalar value or Q-value, elementwise."""
        return squared_error(prediction, target)

    def optimizer(self) -> optax.GradientTransformation:
        """Returns the optimiser of the system's networks."""
        return self._clipped(optax.adam(self.config.learning_rate))

    def _clipped(self, rule: optax.GradientTransformation) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.config.max_gradient_norm), rule)


def descend(
    optimizer: optax.GradientTransformation, loss: Callable[[Nest], Any], params: Nest, state: Nest
) -> tuple[Nest, Nest, Any]:
    """Takes one step on `loss(params) -> (value, aux)`. Returns params, optimiser state and aux."""
    gradients, aux = jax.grad(loss, has_aux=True)(params)
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state, aux
