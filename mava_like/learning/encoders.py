"""The step that every network begins with: from an agent's features to its embedding."""

from mava_like.batch import Array, GroupSpec
from mava_like.learning.images import encode_images


def encode(features: Array, group: GroupSpec, convolve: bool = True) -> Array:
    """Encodes `[..., D]` features. Columns past the observation, such as an agent's id, pass through."""
    return encode_images(features, group.images if convolve else ())
