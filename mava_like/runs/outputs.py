"""Files that a user asks for by name."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mava_like.errors import UsageError


def refuse_suffixes(target: str, suffixes: str, written: str) -> None:
    """A file must not be named as if it had another format."""
    if (suffix := Path(target).suffix.lower()) in suffixes.split():
        raise UsageError(f"--out: this command cannot write {suffix} files. It writes {written}.")


@contextlib.contextmanager
def replacing(target: str | Path, flag: str) -> Iterator[Path]:
    """Gives a path to write to. Only a file that was finished takes the place of `target`."""
    path = Path(target).expanduser().absolute()
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a device or a pipe, which would be replaced"
        raise UsageError(f"--{flag}: {path} is {kind}. Name a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            yield Path(folder, path.name)
            Path(folder, path.name).replace(path)
    except OSError as error:
        raise UsageError(f"--{flag}: cannot write {path}: {error}") from error
