import dataclasses
import enum
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Optional, Union

import pytest

from mava_like import UsageError, settings
from mava_like.runs.saved_values import as_json


class Pooling(enum.Enum):
    MEAN = "average"
    MAX = 2


def read(hint, given, **bounds):
    config = dataclasses.make_dataclass("Config", [("x", hint, settings.setting(0, "", **bounds))])
    return settings.build(config, {"x": given}).x


CASES = [
    (int | float, "0.5", 0.5),
    (int | float, "3", 3),
    (float | int, "3", 3),
    (int | float, "3.0", 3.0),
    (int | float, "1e-3", 0.001),
    (None | int, "3", 3),
    (Optional[float], "none", None),  # noqa: UP045
    (Union[str, int], "3", 3),  # noqa: UP007
    (str | int, "auto", "auto"),
    (bool | int, "true", True),
    (float | Literal["auto"], "Auto", "auto"),
    (tuple[int, ...] | int, "3", 3),
    (int | tuple[int, ...], "3,4", (3, 4)),
    (str | list[int], "[3]", [3]),
    (tuple[int, float], "3, 0.5", (3, 0.5)),
    (tuple[str, float] | None, ["a b", 1], ("a b", 1.0)),
    (tuple[int], "3,4", (3, 4)),
    (tuple[tuple[int, int], ...], "(8, 4), (4, 2)", ((8, 4), (4, 2))),
    (list[int | float], "1 0.5", [1, 0.5]),
    (Sequence[int], "3,4", (3, 4)),
    (Path | None, "a b/c", Path("a b/c")),
    (list[Path], '["a,b", "c"]', [Path("a,b"), Path("c")]),
    (dict[str, tuple[int, int]], '{"a": [1, 2]}', {"a": (1, 2)}),
]


@pytest.mark.parametrize(("hint", "given", "expected"), CASES)
def test_a_value_has_its_type_from_a_flag_from_python_and_from_json(hint, given, expected):
    for form in given, expected, json.loads(json.dumps(as_json(expected))):
        assert repr(read(hint, form)) == repr(expected)


@pytest.mark.parametrize("given", ["MAX", "max", "2", 2, "Pooling.MAX", Pooling.MAX])
def test_an_enum_is_named_by_its_name_or_its_value(given):
    assert read(Pooling | None, given) is read(list[Pooling], [given])[0] is Pooling.MAX


@pytest.mark.parametrize(
    ("hint", "given", "message"),
    [
        (tuple[int, float], "1,2,3", "--x takes 2 values, but got '1,2,3'"),
        (tuple[int, float], "1.5,2", "--x takes a whole number"),
        (int | Literal["auto"], "many", "--x takes a whole number, or is one of auto"),
        (Pooling, "sum", "--x is one of MEAN, MAX"),
        (Path, 3, "--x takes a path"),
        (tuple[str, int], "a,0", "--x must be at least 1"),
    ],
)
def test_a_refusal_says_what_the_field_takes(hint, given, message):
    with pytest.raises(UsageError, match=message):
        read(hint, given, minimum=1)
