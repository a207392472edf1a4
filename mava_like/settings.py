"""Documented, checked fields for config dataclasses. Flags and config.json are made from them."""

import ast
import contextlib
import dataclasses
import decimal
import enum
import json
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, Literal, TypeVar

from mava_like.errors import UsageError, suggestion
from mava_like.host.references import split_at_commas
from mava_like.schedules import Schedule

T = TypeVar("T")

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_UNIONS = typing.Union, types.UnionType
_SEQUENCES = tuple, list, Sequence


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
    if isinstance(default, dict | list):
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


def unless_redefined(values: Mapping[str, Any], config_class: Any) -> dict[str, Any]:
    """Keeps the values of those settings whose defaults this package chose, and not a user's config."""
    ours = (base for base in config_class.__mro__ if base.__module__.startswith("mava_like."))
    inherited = getattr(next(ours, None), "__dataclass_fields__", {}).values()
    return {
        field.name: values[field.name]
        for field in dataclasses.fields(config_class)
        if field.name in values and field in inherited
    }


def build(config_class: type[T], values: Mapping[str, Any]) -> T:
    """Makes a config from values that may still be text, and checks every field."""
    return config_class(**_checked_values(config_class, values, takes_schedules=False))


def build_with_schedules(
    config_class: type[T], values: Mapping[str, Any]
) -> tuple[T, dict[str, Schedule]]:
    """The same for a system, in which any float that is not `fixed` may follow a schedule.

    The config holds a schedule's larger end, so code that only sets things up gets a plain number.
    """
    checked = _checked_values(config_class, values, takes_schedules=True)
    schedules = {name: x for name, x in checked.items() if isinstance(x, Schedule)}
    return config_class(**checked | {n: max(x.ends) for n, x in schedules.items()}), schedules


def values_of(config: Any) -> dict[str, Any]:
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}


def parse_schedule(text: Any) -> Schedule:
    """Reads `linear:FROM:TO[:STEPS]` or `cosine:FROM:TO[:STEPS]`, or raises `ValueError`."""
    shape, *values = (part.strip() for part in str(text).lower().split(":"))
    try:
        ends = tuple(_to_number(float, value) for value in values[:2])
        steps = int(_to_number(int, values[2])) if len(values) == 3 else None
    except ValueError:
        ends = ()
    if shape not in ("linear", "cosine") or len(ends) != 2 or len(values) > 3:
        raise ValueError("takes a schedule as linear:FROM:TO or cosine:FROM:TO, then maybe :STEPS")
    if steps is not None and steps < 1:
        raise ValueError("takes a schedule of at least 1 step")
    return Schedule(":".join([shape, *values]), ends, steps)


def _checked_values(
    config_class: Any, values: Mapping[str, Any], takes_schedules: bool
) -> dict[str, Any]:
    fields = {field.name: field for field in dataclasses.fields(config_class)}
    for name in values:
        if name not in fields:
            raise UsageError(f"There is no setting '{name}'.{suggestion(name, fields)}")
    hints = typing.get_type_hints(config_class)
    return {n: _checked(fields[n], hints[n], x, takes_schedules) for n, x in values.items()}


def _checked(field: "dataclasses.Field[Any]", hint: Any, given: Any, takes_schedules: bool) -> Any:
    members = typing.get_args(hint) if _kind(hint) in _UNIONS else (hint,)
    takes_schedules &= float in members and str not in members and not field.metadata.get("fixed")
    is_schedule = takes_schedules and isinstance(given, str | Schedule) and ":" in str(given)
    try:
        value = parse_schedule(given) if is_schedule else _convert(hint, given)
    except ValueError as error:
        raise UsageError(f"--{field.name} {error}, but got {given!r}.") from None
    minimum, above, maximum = (field.metadata.get(key) for key in ("minimum", "above", "maximum"))
    # One end may touch a bound that a constant may not, as a learning rate that falls to 0 does.
    lowest = above if minimum is None else minimum
    if is_schedule and lowest is not None and min(value.ends) < lowest:
        raise UsageError(f"--{field.name} must not fall below {lowest:,}, but got {given!r}.")
    for number in _numbers_in(max(value.ends) if is_schedule else value):
        if minimum is not None and number < minimum:
            raise UsageError(f"--{field.name} must be at least {minimum:,}, but got {given!r}.")
        if above is not None and number <= above:
            raise UsageError(f"--{field.name} must be above {above:,}, but got {given!r}.")
        if maximum is not None and number > maximum:
            raise UsageError(f"--{field.name} must be at most {maximum:,}, but got {given!r}.")
    return value


def _numbers_in(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _numbers_in(item)
    elif isinstance(value, numbers.Real):
        yield value


def _convert(hint: Any, value: Any) -> Any:
    """Takes a flag's text, a value from JSON, or one from Python. Other types pass unchanged."""
    kind, arguments = _kind(hint), typing.get_args(hint)
    if kind in _UNIONS:
        return _to_union(arguments, value)
    if kind is Literal:
        return _to_choice([(_spelling(choice), choice) for choice in arguments], value)
    if kind in _SEQUENCES:
        return _to_sequence(kind, arguments, value)
    if kind is dict:
        entries = _to_dict(value)
        if not arguments or arguments[1] is float:  # These may be counts, or infinite.
            return entries
        return {key: _convert(arguments[1], entry) for key, entry in entries.items()}
    if hint is bool:
        if str(value).lower() not in _BOOLEANS:
            raise ValueError("is true or false")
        return _BOOLEANS[str(value).lower()]
    if hint in (int, float):
        return _to_number(hint, value)
    if _is_subclass(kind, enum.Enum) and value is not None:
        return _to_member(kind, value)
    if _is_subclass(kind, PurePath) and value is not None:
        if not isinstance(value, str | os.PathLike):
            raise ValueError("takes a path")
        return kind(value)
    if hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def _kind(hint: Any) -> Any:
    return typing.get_origin(hint) or hint


def _is_subclass(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _to_union(members: tuple[Any, ...], value: Any) -> Any:
    is_none = value is None or (isinstance(value, str) and value.lower() in ("", "none"))
    if is_none and type(None) in members:
        return None
    members = tuple(member for member in members if member is not type(None))
    complaints = []
    for member in sorted(members, key=lambda member: _rank(_kind(member), value)):
        try:
            return _convert(member, value)
        except ValueError as error:
            complaints.append(str(error))
    raise ValueError(", or ".join(dict.fromkeys(complaints)))


def _rank(kind: Any, value: Any) -> int:
    """Orders a union's members from the most particular, so that their written order has no say."""
    is_text = isinstance(value, str)
    if not is_text and kind in type(value).__mro__:
        return 0
    if kind in (int, float):
        return 1 if (kind is float) == ("." in str(value)) else 2
    if kind in (bool, dict, Literal) or _is_subclass(kind, enum.Enum):
        return 3
    if kind in _SEQUENCES:
        has_items = re.search(r"[,\[(]", value) if is_text else isinstance(value, list | tuple)
        return 4 if has_items else 8
    if kind is str:
        return 5 if is_text else 7
    return 6 if _is_subclass(kind, PurePath) else 7


def _spelling(choice: Any) -> str:
    return choice.name if isinstance(choice, enum.Enum) else str(choice)


def _to_choice(choices: list[tuple[str, Any]], value: Any) -> Any:
    for spell in str, str.lower:
        for name, choice in choices:
            if spell(name) == spell(_spelling(value)):
                return choice
    raise ValueError(f"is one of {', '.join(name for name, _ in choices)}")


def _to_member(kind: type[enum.Enum], value: Any) -> enum.Enum:
    """Takes a member, its name, its value, or `Class.NAME`, which is how `--help` shows a default."""
    if isinstance(value, kind):
        return value
    text = str(value).removeprefix(f"{kind.__name__}.")
    if text not in kind.__members__:
        for member in kind:
            if member.value == value or str(member.value) == text:
                return member
    return _to_choice(list(kind.__members__.items()), text)


def _to_sequence(kind: Any, arguments: tuple[Any, ...], value: Any) -> Any:
    # `tuple[int]` is commonly written for any number of them.
    is_fixed = kind is tuple and len(arguments) > 1 and arguments[1] is not ...
    if isinstance(value, str) and arguments:
        value = _split(value, all(_is_numeric(each) for each in arguments if each is not ...))
    if not isinstance(value, list | tuple):
        if kind is not tuple or not arguments:
            return value
        value = [value]
    if is_fixed and len(value) != len(arguments):
        raise ValueError(f"takes {len(arguments)} values")
    hints = arguments if is_fixed else (arguments[:1] or (Any,)) * len(value)
    return (list if kind is list else tuple)(map(_convert, hints, value))


def _is_numeric(hint: Any) -> bool:
    members = typing.get_args(hint) if _kind(hint) in _UNIONS else [hint]
    return all(member in (int, float, type(None)) for member in members)


def _split(text: str, is_numeric: bool) -> Sequence[Any]:
    if re.match(r"\s*[\[(].*[\[(\"']", text):  # Its items are lists themselves, or quoted.
        for parse in json.loads, ast.literal_eval:
            with contextlib.suppress(ValueError, SyntaxError):
                return parse(text.strip())
    text = text.strip("[]() ")
    # Only numbers may be parted by spaces: a path may have some.
    return text.replace(",", " ").split() if is_numeric else split_at_commas(text)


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
