"""Takes the user's own Python files to machines that share no disk with the launcher."""

import sys
from collections.abc import Mapping
from pathlib import Path

from mava_like.host import references

_MAX_FILE_BYTES = 2**22


def collect() -> dict[str, bytes]:
    """Returns the source of every imported module that no package installed, by import path."""
    files = {}
    for name, module in sys.modules.copy().items():
        path = Path(vars(module).get("__file__") or "") if hasattr(module, "__dict__") else Path()
        if path.suffix != ".py" or name.startswith("__") or references.is_installed(module):
            continue
        if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES:
            suffix = "/__init__.py" if path.name == "__init__.py" else ".py"
            files[name.replace(".", "/") + suffix] = path.read_bytes()
    return files


def unpack(files: Mapping[str, bytes], folder: Path) -> None:
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)
