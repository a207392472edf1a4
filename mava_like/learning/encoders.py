"""The step that every network begins with: from features to an embedding."""

import jax.numpy as jnp
import numpy as np

from mava_like.batch import Array, GroupSpec, TeamSpec
from mava_like.learning.images import encode_images


def encode(features: Array, group: GroupSpec, since_format: int = 1, name: str = "image") -> Array:
    """Encodes `[..., D]` features. Columns past the observation, such as an agent's id, pass through.

    Args:
        since_format: In a run that began before it, this network takes pixels as a vector.
        name: Keeps apart the weights of several encoders in one network.
    """
    return encode_images(features, group.images if group.first_format >= since_format else (), name)


def encode_state(state: Array, spec: TeamSpec) -> Array:
    """Encodes what `teams.global_state` gives. An empty state stays empty."""
    if spec.state_size or not spec.has_images or not state.shape[-1]:
        return encode_images(state, spec.state_images if state.shape[-1] else (), "state_image")
    ends = np.cumsum([group.size * group.feature_size for group in spec.groups.values()])
    embeddings, leading = [], state.shape[:-1]
    for index, (group, joint) in enumerate(
        zip(spec.groups.values(), jnp.split(state, ends[:-1], -1), strict=True)
    ):
        features = joint.reshape(*leading, group.size, group.feature_size)
        embedding = encode(features, group, since_format=2, name=f"state_{index}_image")
        embeddings.append(embedding.reshape(*leading, -1))
    return jnp.concatenate(embeddings, axis=-1)
