"""Finds the encoders that the settings name, and refuses those that cannot work."""

import dataclasses
import functools
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import tree

from mava_like.batch import Nest, Part, TeamSpec
from mava_like.errors import UsageError, suggestion, users_line
from mava_like.host import references
from mava_like.learning import encoders
from mava_like.policies.encoder_rows import depends_on_batch

_NAMES = (*encoders.ON_FEATURES, *encoders.BY_NAME)
_ROWS = 37  # Unlikely to be a size of the observation, so that a lost axis shows.


def with_encoders(spec: TeamSpec, encoder: Any, state_encoder: Any) -> TeamSpec:
    encoder, state_encoder = _find(encoder, "encoder"), _find(state_encoder, "state_encoder")
    groups = {name: dataclasses.replace(g, encoder=encoder) for name, g in spec.groups.items()}
    spec = dataclasses.replace(spec, groups=groups, state_encoder=state_encoder)
    _check(encoder, [group.parts for group in groups.values()], "encoder")
    _check(state_encoder, [encoders.state_parts(spec)], "state_encoder")
    return spec


def check_rows_are_independent(spec: TeamSpec) -> None:
    """For a run that is to train. Such a policy would act one way in training and another deployed."""
    chosen = [("encoder", group.encoder, group.parts) for group in spec.groups.values()]
    chosen.append(("state_encoder", spec.state_encoder, encoders.state_parts(spec)))
    for index, (flag, encoder, parts) in enumerate(chosen):
        if isinstance(encoder, str) or chosen[index] in chosen[:index]:
            continue
        try:
            is_dependent = depends_on_batch(encoder, parts)
        except Exception as error:
            raise UsageError(
                f"--{flag} must take any number of rows, even one, and it failed.{users_line(error)} "
                f"{type(error).__name__}: {error}"
            ) from error
        if is_dependent:
            raise UsageError(
                f"--{flag} gives an observation one result alone and another in a batch, so the "
                "policy would depend on the other environments. Each row of the result must follow "
                "from its own row alone: use no statistics over the first axis, as batch norm does, "
                "no batch size and no random numbers. hk.LayerNorm normalises each row by itself."
            )


def _find(encoder: Any, flag: str) -> Any:
    if isinstance(encoder, str) and encoder.lower() in _NAMES:
        return encoder.lower()
    found = (
        references.load(encoder, flag) if isinstance(encoder, str) and ":" in encoder else encoder
    )
    if callable(found):
        return found
    if isinstance(encoder, str) and encoder.startswith("<"):
        raise UsageError(
            f"The run's encoder was the Python object {encoder}. Name it with --{flag}."
        )
    raise UsageError(
        f"--{flag} is one of {', '.join(_NAMES)}, or file.py:name for a Flax or Equinox module or a "
        f"function that Haiku has not transformed yet, but got {encoder!r}.{suggestion(str(encoder), _NAMES)}"
    )


def _check(encoder: Any, structures: list[Nest], flag: str) -> None:
    if encoder in encoders.ON_FEATURES:
        return
    shapes = [encoders.map_parts(lambda part: [_ROWS, *part.shape], each) for each in structures]
    if isinstance(encoder, str):
        ranks = {len(part.shape) for part in tree.flatten(structures)}
        if not ranks & ({2} if encoder == "attention" else {2, 3, 4}):
            needed = "[entities, features]" if encoder == "attention" else "a grid or a picture"
            raise UsageError(
                f"--{flag}={encoder} needs a part that is {needed}, but it would get {_shown(shapes[0])}."
            )
        return
    for parts, shown in zip(structures, map(_shown, shapes), strict=True):
        try:
            output = jax.eval_shape(functools.partial(_try_out, encoder, parts))
        except Exception as error:
            raise UsageError(
                f"--{flag} failed on {shown}.{users_line(error)} {type(error).__name__}: {error}\n"
                "An encoder is a pure function of its weights, with no state and no random numbers."
            ) from error
        shape = getattr(output, "shape", None)
        if shape is None or len(shape) != 2 or shape[0] != _ROWS or not shape[1]:
            came = f"a {type(output).__name__}" if shape is None else _shown(list(shape))
            raise UsageError(f"--{flag} must return [rows, width], but on {shown} it gave {came}.")


def _try_out(encoder: Any, parts: Nest) -> Any:
    def blank(part: Part) -> Any:
        return jnp.zeros((_ROWS, *part.shape))

    network = hk.transform(encoders.as_function(encoder))
    params = network.init(np.zeros(2, np.uint32), encoders.map_parts(blank, parts))
    return network.apply(params, None, encoders.map_parts(blank, parts))


def _shown(shapes: Nest) -> str:
    return str(shapes).replace(f"[{_ROWS},", "[rows,").replace(f"[{_ROWS}]", "[rows]")
