"""An auxiliary task: predict the next observation from the embedding and the action."""

import dataclasses

import jax
import jax.numpy as jnp

from mava_like import setting
from mava_like.batch import Array, Nest
from mava_like.systems import MAPPO, QMIX, BaseSystem, MAPPOConfig, QMIXConfig, Steps


class PredictsNextFeatures(BaseSystem):
    """Goes before any built-in system among a class's bases."""

    def extra_params(self, key: Array) -> Nest:
        return {  # A linear model for each group.
            name: jnp.zeros((self.embedding_size + group.action_size, group.feature_size))
            for name, group in self.spec.groups.items()
        }

    def extra_loss(self, extra: Nest, steps: dict[str, Steps]) -> tuple[Array, dict[str, Array]]:
        error = jnp.zeros(())
        for name, step in steps.items():
            sizes = enumerate(self.spec.groups[name].discrete_sizes)
            choices = [jax.nn.one_hot(step.action.discrete[..., i], size) for i, size in sizes]
            inputs = jnp.concatenate([step.embedding, *choices, step.action.continuous], axis=-1)
            predicted = step.features + inputs @ extra[name]
            errors = jnp.mean((predicted - step.next_features) ** 2, axis=-1)
            counts = step.acted & step.next_present
            error += jnp.sum(errors * counts) / jnp.maximum(counts.sum(), 1) / len(steps)
        return self.config.prediction_cost * error, {"prediction_error": error}


class PredictiveMAPPO(PredictsNextFeatures, MAPPO):
    """MAPPO whose actor also learns what its action leads to."""

    @dataclasses.dataclass(frozen=True)
    class Config(MAPPOConfig):
        """PredictiveMAPPO's settings."""

        prediction_cost: float = setting(1.0, "The weight of the prediction's loss.", minimum=0)


class PredictiveQMIX(PredictsNextFeatures, QMIX):
    """The same for QMIX's Q-networks."""

    @dataclasses.dataclass(frozen=True)
    class Config(QMIXConfig):
        """PredictiveQMIX's settings."""

        prediction_cost: float = setting(1.0, "The weight of the prediction's loss.", minimum=0)
