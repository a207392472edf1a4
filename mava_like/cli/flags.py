"""absl flags made from config dataclasses."""

import dataclasses
import importlib.resources
import json
import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from mava_like import settings
from mava_like.errors import HelpRequested, UsageError, suggestion

T = TypeVar("T")

HELP_FLAGS = frozenset(("-h", "-help", "--help", "--helpshort", "--helpfull"))


def expand_flag_files(arguments: Sequence[str], depth: int = 0) -> list[str]:
    """Replaces each `--flagfile` with its lines. absl's own reader fails on Windows' encodings."""
    expanded: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        name, equals, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            expanded.append(argument)
            continue
        path = _flag_file(value if equals else next(rest, ""))
        if depth > 16:
            raise UsageError(f"--flagfile: {path} includes itself.")
        try:
            data = path.read_bytes()
            text = data.decode(json.detect_encoding(data))
        except (OSError, UnicodeError) as error:
            raise UsageError(f"--flagfile: cannot read {path}: {error}") from None
        lines = [line.strip() for line in text.splitlines()]
        kept = [_as_argument(line) for line in lines if line and not line.startswith(("#", "//"))]
        expanded += expand_flag_files(kept, depth + 1)
    return expanded


def _flag_file(name: str) -> Path:
    """`tuned:NAME` is one of the files that come with the package."""
    if not name.startswith("tuned:"):
        return Path(os.path.expanduser(name))
    folder = Path(str(importlib.resources.files("mava_like.tuned")))
    files = {path.stem: path for path in sorted(folder.glob("*.flags"))}
    if (wanted := name.removeprefix("tuned:").removesuffix(".flags")) not in files:
        raise UsageError(
            f"--flagfile: there is no {name}.{suggestion(wanted, files)} "
            f"{folder} has {', '.join(files)}."
        )
    return files[wanted]


def _as_argument(line: str) -> str:
    """People paste lines from a shell, with its quotes, spaces and closing backslashes."""
    line = re.sub(r"\s+\\$", "", line)
    match = re.fullmatch(r"(--?\w+)(?:\s*=\s*|\s+(?!-\D))(['\"]?)(.*)\2", line)
    return f"{match[1]}={match[3]}" if match else line


def parse(
    config_classes: Sequence[type],
    arguments: Sequence[str],
    values: flags.FlagValues | None = None,
    known_only: bool = False,
    positional: list[str] | None = None,
) -> list[dict[str, Any]]:
    """Returns, for each class, the fields that the arguments give, as text or booleans."""
    values = flags.FlagValues() if values is None else values
    for config_class in config_classes:
        for field in _flag_fields(config_class):
            if field.name in values:
                raise UsageError(f"--{field.name} is defined twice. Rename the one that is yours.")
            is_boolean = isinstance(field.default, bool)
            define = flags.DEFINE_boolean if is_boolean else flags.DEFINE_string
            define(field.name, None, field.metadata.get("help", ""), flag_values=values)
    try:
        _, *extra = values(["mava-like", *arguments], known_only=known_only)
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(f"--{error.flagname}", [f"--{name}" for name in values])
        raise UsageError(f"There is no flag --{error.flagname}.{hint}") from None
    except flags.Error as error:
        raise UsageError(str(error)) from None
    if positional is not None:
        positional += extra
    elif extra and not known_only:
        raise UsageError(f"Unexpected argument {extra[0]!r}. Flags look like --name=value.")
    return [
        {f.name: values[f.name].value for f in _flag_fields(each) if values[f.name].present}
        for each in config_classes
    ]


def read(config_class: type[T], arguments: Sequence[str], positional: list[str] | None = None) -> T:
    """Reads a command's flags. Its other arguments, if it takes any, are added to `positional`."""
    if HELP_FLAGS.intersection(arguments):
        raise HelpRequested(help_text([config_class]))
    (given,) = parse([config_class], expand_flag_files(arguments), positional=positional)
    return settings.build(config_class, given)


def help_text(config_classes: Sequence[type], defaults: Mapping[str, Any] | None = None) -> str:
    """A class may group its flags under headings, in `_TOPICS`."""
    lines = []
    for config_class in config_classes:
        fields = {field.name: field for field in _flag_fields(config_class)}
        title = (config_class.__doc__ or config_class.__name__).strip().splitlines()[0]
        topics = {k: v.split() for k, v in getattr(config_class, "_TOPICS", {}).items()}
        for heading, names in (topics or {title: list(fields)}).items():
            lines += ["", heading, *(_flag_help(fields[name], defaults or {}) for name in names)]
    return "\n".join(
        [
            *lines,
            "",
            "--flagfile=FILE reads flags from a file, one a line. tuned:NAME is one of the package's.",
        ]
    )


def _flag_help(field: "dataclasses.Field[Any]", defaults: Mapping[str, Any]) -> str:
    default = defaults.get(field.name, field.default)
    if isinstance(default, tuple | list):
        default = ",".join(map(str, default))
    shown = "" if default in (None, dataclasses.MISSING, {}) else f"={default}"
    text = textwrap.indent(textwrap.fill(field.metadata.get("help", ""), 94), " " * 6)
    return f"  --{field.name}{shown}\n{text}".rstrip()


def _flag_fields(config_class: type) -> list["dataclasses.Field[Any]"]:
    return [f for f in dataclasses.fields(config_class) if f.metadata.get("has_flag", True)]
