"""A layer's input as a list of parts, so that what agents have in common is not copied for each.

The parts stand side by side. An array among them may have 1, or nothing, in the place of leading axes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array

_FEW_COLUMNS = 32  # To copy so many costs less than another product.


class Visible(NamedTuple):
    """All agents' vectors side by side, with zeros in the place of those that an agent cannot see."""

    vectors: Sequence[Array]  # [..., N, D] for each group.
    sees: np.ndarray  # [viewers, agents of all groups]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.vectors[0].shape[:-2], len(self.sees), sum(self._widths)

    @property
    def _widths(self) -> list[int]:
        return [x.shape[-1] for x in self.vectors for _ in range(x.shape[-2])]

    def as_array(self) -> Array:
        joint = jnp.concatenate([jax.lax.collapse(x, x.ndim - 2) for x in self.vectors], axis=-1)
        return joint[..., None, :] * np.repeat(self.sees, self._widths, axis=1)

    def times(self, weights: Array) -> Array:
        """Returns `as_array() @ weights`, from each agent's share of that product."""
        ends = np.cumsum([x.shape[-2] * x.shape[-1] for x in self.vectors])
        by_group = [
            jnp.einsum("...nd,ndh->...nh", x, rows.reshape(*x.shape[-2:], weights.shape[-1]))
            for x, rows in zip(self.vectors, jnp.split(weights, ends[:-1]), strict=True)
        ]
        shares, unseen = jnp.concatenate(by_group, axis=-2), ~self.sees
        if np.all(unseen.sum(axis=1) == 1):
            return shares.sum(axis=-2, keepdims=True) - shares[..., unseen.argmax(axis=1), :]
        return self.sees.astype(np.float32) @ shares


def agent_ids(agents: int) -> Array:
    """A one-hot id for each agent of a group. A lone agent needs none."""
    return np.eye(agents, agents if agents > 1 else 0, dtype=np.float32)


def ids_apart(features: Array) -> list[Array]:
    """Splits `[..., N, D]` features that end with ids, which are the same in every row of the batch."""
    agents = features.shape[-2]
    if agents <= _FEW_COLUMNS:
        return [features]
    return [features[..., :-agents], features[(0,) * (features.ndim - 2)][:, -agents:]]


def side_by_side(parts: Sequence[Array | Visible]) -> Array:
    leading = _leading_shape(parts)
    arrays = (part.as_array() if isinstance(part, Visible) else part for part in parts)
    return jnp.concatenate([jnp.broadcast_to(x, (*leading, x.shape[-1])) for x in arrays], axis=-1)


def is_cheap_to_copy(parts: Sequence[Array | Visible]) -> bool:
    leading = _leading_shape(parts)
    common = (x for x in parts if isinstance(x, Visible) or x.shape[:-1] != leading)
    return sum(part.shape[-1] for part in common) <= _FEW_COLUMNS


def _leading_shape(parts: Sequence[Array | Visible]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(part.shape[:-1] for part in parts))
