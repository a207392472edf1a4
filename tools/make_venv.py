"""Makes a virtual environment for the Makefile, with nothing but the standard library.

Usage: make_venv.py FOLDER [launchpad | newest | PATH_TO_PYTHON]
"""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST = (3, 10)


def version_of(python: str) -> tuple[int, int] | None:
    """Returns None for one that cannot make a virtual environment, such as an idle pyenv shim."""
    code = "import ensurepip, sys; print(*sys.version_info[:2])"
    try:
        major, minor = subprocess.check_output(
            [python, "-c", code], stderr=subprocess.DEVNULL
        ).split()
    except (OSError, subprocess.CalledProcessError):
        return None
    return int(major), int(minor)


def installed_pythons(minor: int) -> Iterator[str]:
    name, home = f"python3.{minor}", Path.home()
    roots = [Path(os.environ.get("PYENV_ROOT", home / ".pyenv")) / "versions"]
    conda = [home / folder for folder in (".conda", "miniconda3", "anaconda3", "miniforge3")]
    if "CONDA_EXE" in os.environ:
        conda.append(Path(os.environ["CONDA_EXE"]).parent.parent)
    candidates = [shutil.which(name), *(base / "bin" / name for base in conda)]
    for root in roots + [base / "envs" for base in conda]:
        candidates += sorted(root.glob(f"*/bin/{name}"), reverse=True)
    return (str(path) for path in candidates if path and version_of(str(path)) == (3, minor))


def python_from_uv() -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        uv = shutil.which("uv") or f"{folder}/bin/uv"
        steps = [
            [uv, "python", "install", "--no-bin", "3.10"],
            [uv, "python", "find", "--system", "3.10"],
        ]
        if not os.path.exists(uv):
            steps[:0] = [
                [sys.executable, "-m", "venv", folder],
                [f"{folder}/bin/pip", "install", "uv"],
            ]
        try:
            outputs = [
                subprocess.check_output(step, stderr=subprocess.DEVNULL, timeout=300)
                for step in steps
            ]
        except (OSError, subprocess.SubprocessError):
            return None
        return outputs[-1].decode().strip()


def choose(wanted: str) -> str:
    if wanted == "newest":
        found = (python for minor in range(20, 9, -1) for python in installed_pythons(minor))
        return next(found, sys.executable)
    if wanted != "launchpad":
        return wanted
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        python = next(installed_pythons(10), None) or python_from_uv()
        if python:
            return python
    print(f"Launchpad needs Python 3.10 on Linux x86-64, so this uses Ray on {sys.executable}.")
    return sys.executable


def main(folder: str, wanted: str = "launchpad") -> None:
    python = choose(wanted)
    version = version_of(python)
    if version is None or version < OLDEST:
        sys.exit(f"{python} will not do: mava-like needs Python 3.10 or newer, with venv.")
    print(f"Installing into {folder} with {python}. This takes a few minutes, once.", flush=True)
    subprocess.check_call([python, "-m", "venv", "--clear", folder])
    inside = str(Path(folder, "bin", "python"))
    install = [
        inside,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "--compile",
    ]
    pins = ROOT / "requirements" / "python{}.{}.txt".format(*version)
    if pins.exists() and (sys.platform, platform.machine()) == ("linux", "x86_64"):
        subprocess.check_call([*install, "--no-deps", "-r", str(pins), "-e", str(ROOT)])
    else:
        subprocess.check_call([*install, "-e", f"{ROOT}[dev]"])
    subprocess.check_call(
        [inside, "-m", "compileall", "-q", str(ROOT / "mava_like"), str(ROOT / "systems")]
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
