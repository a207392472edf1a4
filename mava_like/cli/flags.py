"""absl flags made from config dataclasses."""

import dataclasses
import json
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from mava_like import settings
from mava_like.config import PYTHON_ONLY, Experiment
from mava_like.errors import HelpRequested, UsageError, suggestion
from mava_like.runs.folder import read_config
from mava_like.systems import find_system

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
        path = Path(os.path.expanduser(value if equals else next(rest, "")))
        if depth > 16:
            raise UsageError(f"--flagfile: {path} includes itself.")
        try:
            data = path.read_bytes()
            text = data.decode(json.detect_encoding(data))
        except (OSError, UnicodeError) as error:
            raise UsageError(f"--flagfile: cannot read {path}: {error}") from None
        lines = [line.strip() for line in text.splitlines()]
        kept = [line for line in lines if line and not line.startswith(("#", "//"))]
        expanded += expand_flag_files(kept, depth + 1)
    return expanded


def parse(
    config_classes: Sequence[type],
    arguments: Sequence[str],
    values: flags.FlagValues | None = None,
    known_only: bool = False,
) -> list[dict[str, Any]]:
    """Returns, for each class, the fields that the arguments give, as text or booleans."""
    values = flags.FlagValues() if values is None else values
    for config_class in config_classes:
        for field in _flag_fields(config_class):
            if field.name in values:
                raise UsageError(f"--{field.name} is defined twice. Rename the one that is yours.")
            define = (
                flags.DEFINE_boolean if isinstance(field.default, bool) else flags.DEFINE_string
            )
            define(field.name, None, field.metadata.get("help", ""), flag_values=values)
    try:
        _, *extra = values(["mava-like", *arguments], known_only=known_only)
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(f"--{error.flagname}", [f"--{name}" for name in values])
        raise UsageError(f"There is no flag --{error.flagname}.{hint}") from None
    except flags.Error as error:
        raise UsageError(str(error)) from None
    if extra and not known_only:
        raise UsageError(f"Unexpected argument {extra[0]!r}. Flags look like --name=value.")
    return [
        {f.name: values[f.name].value for f in _flag_fields(each) if values[f.name].present}
        for each in config_classes
    ]


def read_experiment(
    arguments: Sequence[str],
    defaults: Mapping[str, Any] | None = None,
    values: flags.FlagValues | None = None,
    more: Sequence[type] = (),
) -> tuple[Experiment, list[dict[str, Any]]]:
    """Reads `train`'s flags, and those of `more`. Flags beat a saved run, which beats `defaults`."""
    arguments = expand_flag_files(arguments)
    (given,) = parse([Experiment], arguments, known_only=True)
    base = dict(defaults or {})
    run_dir = given.get("run_dir", base.get("run_dir"))
    if run_dir and read_config(Path(run_dir).expanduser()):
        saved = Experiment.from_run(run_dir, ray_address=given.get("ray_address"))
        nameless = {
            n: base[n] for n in ("system", "env", "sinks") if not isinstance(base.get(n, ""), str)
        }
        base = settings.values_of(saved) | nameless
    default_system = base.get("system", Experiment.system)
    system_class = find_system(given.get("system", default_system))
    if "system" in given and str(default_system).lower() != given["system"].lower():
        fields = {field.name for field in dataclasses.fields(system_class.Config)}
        base["system_config"] = {
            k: v for k, v in base.get("system_config", {}).items() if k in fields
        }
    classes = [Experiment, system_class.Config, *more]
    if HELP_FLAGS.intersection(arguments):
        raise HelpRequested(help_text(classes, {**base, **base.get("system_config", {})}))
    given, system_given, *others = parse(classes, arguments, values)
    given["system_config"] = {**base.get("system_config", {}), **system_given}
    return settings.build(Experiment, base | given), others


def help_text(config_classes: Sequence[type], defaults: Mapping[str, Any] | None = None) -> str:
    lines = []
    for config_class in config_classes:
        lines += ["", (config_class.__doc__ or config_class.__name__).strip().splitlines()[0]]
        for field in _flag_fields(config_class):
            default = (defaults or {}).get(field.name, field.default)
            if isinstance(default, tuple | list):
                default = ",".join(map(str, default))
            shown = "" if default in (None, dataclasses.MISSING, {}) else f"={default}"
            lines.append(f"  --{field.name}{shown}")
            indent = " " * 6
            lines += textwrap.wrap(
                field.metadata.get("help", ""), 100, initial_indent=indent, subsequent_indent=indent
            )
    return "\n".join([*lines, "", "--flagfile=FILE reads flags from a file, one a line."])


def _flag_fields(config_class: type) -> list["dataclasses.Field[Any]"]:
    return [field for field in dataclasses.fields(config_class) if field.name not in PYTHON_ONLY]
