"""`--critic_keys`: the parts of a Dict observation that critics and mixers see, and actors do not."""

import dataclasses
import math
from collections.abc import Collection

import jax.numpy as jnp
import tree

from mava_like.batch import Array, GroupSpec, TeamSpec
from mava_like.errors import UsageError, suggestion


def known_keys(spec: TeamSpec) -> list[str]:
    return sorted({key for group in spec.groups.values() for key in _keys_of(group)})


def require_keys(spec: TeamSpec, keys: Collection[str]) -> None:
    """One group may lack a key that another has."""
    known = known_keys(spec)
    for key in (key for key in keys if key not in known):
        hint = f"Its keys are {known}.{suggestion(key, known)}" if known else "It is no Dict."
        raise UsageError(f"--critic_keys: the observation has no part '{key}'. {hint}")


def actors_view(
    features: Array, group: GroupSpec, keys: Collection[str]
) -> tuple[Array, GroupSpec]:
    """Returns the features without those parts, and a group that describes the rest.

    Columns past the observation, such as an agent's id, stay.
    """
    if not set(keys) & set(_keys_of(group)):
        return features, group
    shown, view = _only(features, group, set(_keys_of(group)) - set(keys))
    return jnp.concatenate([shown, features[..., group.feature_size :]], axis=-1), view


def critics_part(
    features: Array, group: GroupSpec, keys: Collection[str]
) -> tuple[Array, GroupSpec]:
    """Returns only those parts, and their group. A user's encoder would miss the other parts."""
    hidden, view = _only(features, group, keys)
    return hidden, dataclasses.replace(view, encoder="auto")


def _keys_of(group: GroupSpec) -> list[str]:
    return list(map(str, group.parts)) if isinstance(group.parts, dict) else []


def _only(features: Array, group: GroupSpec, keys: Collection[str]) -> tuple[Array, GroupSpec]:
    parts = {k: x for k, x in group.parts.items() if str(k) in keys} if _keys_of(group) else {}
    columns, moved, size = [features[..., :0]], {}, 0
    for part in sorted(tree.flatten(list(parts.values())), key=lambda part: part.begin):
        columns.append(features[..., part.begin : part.begin + math.prod(part.shape)])
        moved[part.begin], size = size, size + math.prod(part.shape)

    def move(place: Array) -> Array:
        return dataclasses.replace(place, begin=moved[place.begin])

    images = tuple(move(image) for image in group.images if image.begin in moved)
    parts = {key: tree.map_structure(move, each) for key, each in parts.items()}
    view = dataclasses.replace(group, feature_size=size, images=images, parts=parts)
    return jnp.concatenate(columns, axis=-1), view
