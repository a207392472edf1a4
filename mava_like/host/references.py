"""Finds the object that `path/to/file.py:name` or `package.module:name` names."""

import hashlib
import importlib
import importlib.util
import os
import pkgutil
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from mava_like.errors import UsageError, install_hint, suggestion
from mava_like.host import user_code

_MAX_COMMAS = 8  # In one path.


def names_a_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py")


def split_at_commas(text: str) -> list[str]:
    """Splits a list that the user typed, except at the commas within a path that exists."""
    pieces, entries, begin = text.split(","), [], 0
    while begin < len(pieces):
        ends = range(min(begin + 1 + _MAX_COMMAS, len(pieces)), begin + 1, -1)
        end = next((x for x in ends if _begins_with_path(pieces[begin:x])), begin + 1)
        entries.append(",".join(pieces[begin:end]).strip())
        begin = end
    return list(filter(None, entries))


def _begins_with_path(pieces: list[str]) -> bool:
    """The path reaches into the last piece, where a name or a share may follow it after a colon."""
    lengths = (match.start() for match in re.finditer(":|$", pieces[-1].rstrip()))
    paths = (",".join([*pieces[:-1], pieces[-1][:length]]).lstrip() for length in lengths)
    return any(os.path.exists(os.path.expanduser(path)) for path in paths)


def absolute(reference: str) -> str:
    """Spells a reference so that it holds from any working directory."""
    if not names_a_file(reference):
        return reference
    path, _, name = reference.rpartition(":")
    return f"{Path(path).expanduser().resolve()}:{name}"


def describe(target: Any) -> str:
    """Returns a reference to a class or function, or text in <> where it has none."""
    module = sys.modules.get(getattr(target, "__module__", ""))
    name = getattr(target, "__qualname__", type(target).__name__)
    file = getattr(module, "__file__", None)
    if module is None or file is None or getattr(module, name, None) is not target:
        return f"<{name.rpartition('.')[2].strip('<>')}>"
    return f"{module.__name__}:{name}" if is_installed(module) else absolute(f"{file}:{name}")


def spell(target: Any) -> str:
    """Spells a name, a class or a function so that a later process can find it."""
    return absolute(target) if isinstance(target, str) else describe(target)


def is_installed(module: ModuleType) -> bool:
    """Whether a module belongs to Python or a package, as opposed to the user's own files."""
    return user_code.is_installed(module.__name__, getattr(module, "__file__", None))


def load(reference: str, flag: str) -> Any:
    location, _, name = absolute(reference).rpartition(":")
    module = import_module(location, flag)
    if not hasattr(module, name):
        raise UsageError(f"--{flag}: {location} has no '{name}'.{suggestion(name, dir(module))}")
    return getattr(module, name)


def import_module(location: str, flag: str) -> ModuleType:
    """Imports a file, by its absolute path, or a module."""
    path = Path(location) if location.endswith(".py") else None
    if path and not path.is_file():
        siblings = [each.name for each in path.parent.glob("*.py")]
        raise UsageError(f"--{flag}: there is no file {location}.{suggestion(path.name, siblings)}")
    try:
        with user_code.importing_afresh(location):
            return _import_file(path) if path else _import(location)
    except Exception as error:
        raise UsageError(
            f"--{flag}: importing {location} failed: {type(error).__name__}: {error}"
            + (install_hint(error) or _similar_module(error))
        ) from error


def _similar_module(error: Exception) -> str:
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return ""
    package, dot, _ = error.name.rpartition(".")
    folders = getattr(sys.modules.get(package), "__path__", []) if package else None
    hint = suggestion(error.name, [package + dot + m.name for m in pkgutil.iter_modules(folders)])
    return f".{hint}" if hint else ""


def _import(name: str) -> ModuleType:
    # The working directory is looked in only for a module that is nowhere else.
    package = name.partition(".")[0]
    is_elsewhere = package in sys.modules or (package and importlib.util.find_spec(package))
    if not is_elsewhere and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:  # A package may only offer it, as in `from package import name`.
        package, _, last = name.rpartition(".")
        if isinstance(offered := getattr(sys.modules.get(package), last, None), ModuleType):
            return offered
        raise


def _import_file(path: Path) -> ModuleType:
    script = sys.modules["__main__"]
    if Path(getattr(script, "__file__", None) or "").resolve() == path:
        return script  # Importing the running script would run it again.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if found and found.origin and Path(found.origin).resolve() == path:
        return importlib.import_module(path.stem)
    # Another module has the file's name, so workers could not import it: its code travels instead.
    name = "_user_file_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        cloudpickle.register_pickle_by_value(module)
    return sys.modules[name]
