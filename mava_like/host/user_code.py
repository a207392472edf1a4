"""Finds the user's own Python files behind a file, a module or an object, and imports nothing."""

import ast
import contextlib
import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from mava_like.host.definitions import compiled_definition, text_that_defines

# For each file: the spec of the module that was imported from it, and the file's bytes at that time.
_IMPORTED: dict[Path, tuple[ModuleSpec | None, bytes]] = {}


class File(NamedTuple):
    """`text` is what tells two versions of the file apart. It has no BOM, and plain line endings."""

    path: Path | None
    data: bytes
    text: str


class UserCode:
    """Collects files by following their imports, those inside functions too.

    Args:
        as_imported: Takes each file as this process imported it. Otherwise it takes the file on disk,
            which is what a new process would import.

    Attributes:
        files: By their paths below the folder from which they are imported.
        packages: The import names of the installed packages that the code uses.
    """

    def __init__(self, as_imported: bool = False) -> None:
        self.files: dict[str, File] = {}
        self.packages: set[str] = set()
        self._as_imported = as_imported
        self._seen: set[Any] = set()
        self._texts: dict[str, set[str]] = {}  # A script has one for each name that is wanted.

    def add(self, location: str, name: str = "") -> None:
        """Takes a module's name or a file's absolute path, and the name that is wanted from it."""
        if location.endswith(".py"):
            self._add_file(Path(location), Path(location).stem, name)
        else:
            self._add_module(location, name)

    def add_object(self, target: Any) -> None:
        """Takes a class, a function or an instance. The callables in a partial or a closure count too."""
        if inspect.isfunction(target):
            if target in self._seen:
                return
            self._seen.add(target)
            for cell in target.__closure__ or ():
                with contextlib.suppress(ValueError):  # The cell is still empty.
                    if callable(cell.cell_contents):
                        self.add_object(cell.cell_contents)
        if isinstance(target, functools.partial):
            for part in filter(callable, (target.func, *target.args, *target.keywords.values())):
                self.add_object(part)
            return
        target = target if hasattr(target, "__qualname__") else type(target)
        module = getattr(target, "__module__", None) or "builtins"
        file, name = _file_of(sys.modules.get(module)), target.__qualname__.partition(".")[0]
        if file and not is_installed(module, file):
            is_nameless = module.startswith(("__main__", "_user_file_"))
            self._add_file(Path(file).resolve(), Path(file).stem if is_nameless else module, name)
        elif module == "__main__":
            self._add_typed_in(target)
        else:
            self.packages.add(module.partition(".")[0])

    def _add_typed_in(self, target: Any) -> None:
        """A notebook's definitions have no file."""
        text, source, used = compiled_definition(target)
        self.files[f"{target.__name__.strip('<>')}.txt"] = File(None, source.encode(), text)
        for each in used:
            if inspect.ismodule(each):
                self._add_module(each.__name__)
            else:
                self.add_object(each)

    def _add_module(self, module: str, name: str = "", near: Path | None = None) -> None:
        parts, folders = module.split("."), None
        if not all(map(str.isidentifier, parts)) or parts[0] in sys.stdlib_module_names:
            return
        for depth in range(1, len(parts) + 1):
            current = ".".join(parts[:depth])
            file, folders = _locate(current, folders, near)
            if (place := file or next(iter(folders), None)) is None:
                return
            if is_installed(current, place):
                self.packages.add(parts[0])
                return
            if file and file.endswith(".py"):
                self._add_file(Path(file).resolve(), current, name if current == module else "")

    def _add_file(self, path: Path, module: str, name: str) -> None:
        if (path, name) in self._seen or not os.path.isfile(path):
            return
        self._seen.add((path, name))
        imported = _bytes_as_imported(path)
        # The running script's definitions travel to other processes by value.
        is_script = "__main__" in _modules_from(path)
        data = imported if self._as_imported or is_script else path.read_bytes()
        text, imports = _read(data, name)
        is_package = path.name == "__init__.py" and module != "__init__"
        key = module.replace(".", "/") + ("/__init__.py" if is_package else ".py")
        self._texts.setdefault(key, set()).add(text)
        self.files[key] = File(path, data, "\n".join(sorted(self._texts[key])))
        package = module if is_package else module.rpartition(".")[0]
        for each in imports:
            with contextlib.suppress(ImportError):  # A relative import outside any package.
                self._add_module(importlib.util.resolve_name(each, package), near=path.parent)


def is_installed(module: str, file: str | None) -> bool:
    """Whether a module belongs to Python or a package, as opposed to the user's own files."""
    top, parts = module.partition(".")[0], Path(file or "site-packages").parts
    in_packages = "site-packages" in parts or "dist-packages" in parts
    return in_packages or top == "mava_like" or top in sys.stdlib_module_names


@contextlib.contextmanager
def importing_afresh(location: str) -> Iterator[None]:
    """An import within it gives the code that is on disk now, even if Python has an older one.

    A module that imports no edited file is left alone, so its classes keep their identity.
    """
    paths = _files_behind(location)
    edited = {path for path in paths if _bytes_as_imported(path) != path.read_bytes()}
    modules = [(path, name) for path in paths if edited for name in _modules_from(path)]
    outdated = [
        (path, name)
        for path, name in modules
        if name != "__main__" and edited & (_files_behind(name) | _files_behind(str(path)))
    ]
    for path, name in outdated:
        del sys.modules[name]
        # Python would trust the bytecode after an edit of the same size within the same second.
        with contextlib.suppress(OSError):
            os.remove(importlib.util.cache_from_source(str(path)))
    yield
    _files_behind(location)  # This notes the bytes of each file that has just been imported.


def _files_behind(location: str) -> set[Path]:
    code = UserCode()
    code.add(location)
    return {file.path for file in code.files.values() if file.path}


def _bytes_as_imported(path: Path) -> bytes:
    if not (modules := _modules_from(path)):
        return path.read_bytes()
    spec = sys.modules[modules[0]].__spec__  # A reload replaces it.
    if path not in _IMPORTED or _IMPORTED[path][0] is not spec:
        _IMPORTED[path] = spec, path.read_bytes()
    return _IMPORTED[path][1]


def _modules_from(path: Path) -> list[str]:
    files = ((name, _file_of(module) or "") for name, module in sys.modules.copy().items())
    ending = path.name
    return [name for name, file in files if file.endswith(ending) and Path(file).resolve() == path]


def _file_of(module: Any) -> str | None:
    """Asks the module for nothing, since a lazy one would then import itself."""
    file = None
    with contextlib.suppress(AttributeError):
        file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if isinstance(file, str) else None


def _locate(
    module: str, folders: list[str] | None, near: Path | None
) -> tuple[str | None, list[str]]:
    """Returns a module's file, and the folders of its submodules. `folders` are its package's."""
    spec = None
    if folders is None:
        with contextlib.suppress(ValueError, ImportError):
            spec = importlib.util.find_spec(module)
        if spec is None or (spec.has_location and not os.path.exists(spec.origin or "")):
            folders = [str(near or Path.cwd())]
    if folders is not None:
        spec = PathFinder.find_spec(module.rpartition(".")[2], folders)
    if spec is None:
        return None, []
    return spec.origin if spec.has_location else None, list(spec.submodule_search_locations or ())


@functools.lru_cache(maxsize=1024)
def _read(data: bytes, name: str) -> tuple[str, list[str]]:
    """Returns the text that counts for `name`, and the modules which that text may import."""
    try:
        text = text_that_defines(name, importlib.util.decode_source(data))
        return text, [module for node in ast.walk(ast.parse(text)) for module in _imports(node)]
    except (SyntaxError, ValueError):  # The import reports it, if the file is imported at all.
        return repr(data), []


def _imports(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        base = "." * node.level + (node.module or "")
        return [base, *(base + "." * bool(node.module) + alias.name for alias in node.names)]
    if isinstance(node, ast.Call):
        # A module may be named in a string, as a Gymnasium registration's entry point is.
        is_import = ast.unparse(node.func).endswith(("import_module", "__import__", "register"))
        values = [*node.args, *(each.value for each in node.keywords)] if is_import else []
        texts = (x.value for x in values if isinstance(x, ast.Constant))
        return [text.partition(":")[0] for text in texts if isinstance(text, str)]
    return []
