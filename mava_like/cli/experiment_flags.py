"""The flags of `train`, which depend on the system and on the run that is resumed."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from mava_like import settings
from mava_like.cli.flags import HELP_FLAGS, expand_flag_files, help_text, parse
from mava_like.errors import HelpRequested
from mava_like.experiment.config import CODE, Experiment
from mava_like.runs.folder import read_config
from mava_like.runs.saved_values import with_originals
from mava_like.systems import find_system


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
        nameless = {n: base[n] for n in CODE if not isinstance(base.get(n, ""), str)}
        nameless["sinks"] = base.get("sinks") or saved.sinks
        # A script's teams and opponents may hold objects that config.json can only describe.
        nameless |= {
            n: base[n]
            for n in ("teams", "opponents")
            if n in base and "<" in str(getattr(saved, n))
        }
        for name in ("env_kwargs", "eval_env_kwargs", "system_config"):
            originals = getattr(settings.build(Experiment, {name: base.get(name, {})}), name)
            nameless[name] = with_originals(getattr(saved, name), originals)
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
