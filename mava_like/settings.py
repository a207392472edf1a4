"""Documented, checked fields for config dataclasses. Flags and config.json are made from them."""

import dataclasses
import decimal
import json
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

from mava_like.errors import UsageError, suggestion

T = TypeVar("T")

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def setting(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    above: float | None = None,
    maximum: float | None = None,
    fixed: bool = False,
    has_flag: bool = True,
) -> Any:
    """Declares a config field. A `fixed` one cannot change when a run is resumed."""
    bounds = {"minimum": minimum, "above": above, "maximum": maximum}
    metadata = {"help": help, "fixed": fixed, "has_flag": has_flag, **bounds}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def with_defaults(**defaults: Any) -> Any:
    """Decorates a subclass of a config: a frozen dataclass whose inherited fields get new defaults."""

    def decorate(config_class: type) -> type:
        inherited = {field.name: field for field in dataclasses.fields(config_class)}
        hints = typing.get_type_hints(config_class)
        annotations = dict(config_class.__annotations__)
        for name, default in defaults.items():
            annotations[name] = hints[name]
            field = dataclasses.field(default=default, metadata=inherited[name].metadata)
            setattr(config_class, name, field)
        config_class.__annotations__ = annotations
        return dataclasses.dataclass(frozen=True)(config_class)

    return decorate


def build(config_class: type[T], values: Mapping[str, Any]) -> T:
    """Makes a config from values that may still be text, and checks every field."""
    fields = {field.name: field for field in dataclasses.fields(config_class)}  # type: ignore[arg-type]
    for name in values:
        if name not in fields:
            raise UsageError(f"There is no setting '{name}'.{suggestion(name, fields)}")
    hints = typing.get_type_hints(config_class)
    return config_class(**{n: _checked(fields[n], hints[n], v) for n, v in values.items()})


def values_of(config: Any) -> dict[str, Any]:
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}


def _checked(field: "dataclasses.Field[Any]", hint: Any, given: Any) -> Any:
    try:
        value = _convert(hint, given)
    except ValueError as error:
        raise UsageError(f"--{field.name} {error}, but got {given!r}.") from None
    minimum, above, maximum = (field.metadata.get(key) for key in ("minimum", "above", "maximum"))
    for number in value if isinstance(value, tuple | list) else [] if value is None else [value]:
        if minimum is not None and number < minimum:
            raise UsageError(f"--{field.name} must be at least {minimum:,}, but got {given!r}.")
        if above is not None and number <= above:
            raise UsageError(f"--{field.name} must be above {above:,}, but got {given!r}.")
        if maximum is not None and number > maximum:
            raise UsageError(f"--{field.name} must be at most {maximum:,}, but got {given!r}.")
    return value


def _convert(hint: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType) and type(None) in arguments:
        if value is None or (isinstance(value, str) and value.lower() in ("", "none")):
            return None
        return _convert(arguments[0], value)
    if origin is Literal:
        for choice in arguments:
            if str(choice).lower() == str(value).lower():
                return choice
        raise ValueError(f"is one of {', '.join(map(str, arguments))}")
    if origin in (list, Sequence) and arguments and isinstance(value, str):
        items = _convert(tuple[arguments[0], ...], value)  # type: ignore[valid-type]
        return list(items) if origin is list else items
    if origin is tuple:
        if isinstance(value, str):
            # Only numbers may be parted by spaces: a path may have some.
            separator = r"[,\s]" if arguments[0] in (int, float) else ","
            value = list(filter(None, map(str.strip, re.split(separator, value.strip("[]() ")))))
        given = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(arguments[0], item) for item in given)
    if origin is dict or hint is dict:
        return _to_dict(value)
    if hint is bool:
        if str(value).lower() not in _BOOLEANS:
            raise ValueError("is true or false")
        return _BOOLEANS[str(value).lower()]
    if hint in (int, float):
        return _to_number(hint, value)
    if hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def _to_dict(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        try:
            value = json.loads(value or "{}")
        except json.JSONDecodeError as error:
            raise ValueError(f'takes JSON such as {{"size": 3}} ({error})') from None
    if not isinstance(value, Mapping):
        raise ValueError('takes a JSON object such as {"size": 3}')
    return dict(value)


def _to_number(kind: type, value: Any) -> int | float:
    wanted = ValueError("takes a whole number" if kind is int else "takes a finite number")
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise wanted
    try:
        number = decimal.Decimal(str(value))  # Reads 1e6 and 1_000_000 without rounding.
    except decimal.InvalidOperation:
        raise wanted from None
    if number.is_nan() or not math.isfinite(number) or (kind is int and number != int(number)):
        raise wanted
    return kind(number)
