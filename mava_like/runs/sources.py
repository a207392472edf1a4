"""What a run was made from, besides its settings: the user's files, suites and saved weights.

config.json has a record under `sources` for each *part* that has any. A part is a setting that names
code or weights, such as `env`, `teams.prey.policy` or `opponents.0`.
"""

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mava_like.host import references
from mava_like.host.user_code import File
from mava_like.runs.saved_policy import SavedPolicy
from mava_like.runs.whole_files import write_whole

FOLDER = "sources"
RECORDED = "dataset", "demonstrations"
_OF_LEARNER = "system", "encoder", "state_encoder"


@dataclasses.dataclass(frozen=True)
class Source:
    """One part's files, the versions of its packages, and the checksum of its weights."""

    files: Mapping[str, File]
    packages: Mapping[str, str]
    weights: str | None = None

    def as_json(self) -> dict[str, Any]:
        """`version` leaves out names and places, so a part that is only moved keeps it."""
        hashes = {name: _sha256(file.text) for name, file in sorted(self.files.items())}
        contents = [*sorted(hashes.values()), *filter(None, [self.weights])]
        digest = _sha256(" ".join(contents))[:12] if contents else None
        packages = [f"{name} {version}" for name, version in sorted(self.packages.items())]
        record = {
            "version": ", ".join(filter(None, [digest, *packages])),
            "files": hashes,
            "copy": f"{FOLDER}/{digest}" if hashes else None,
            "packages": dict(self.packages),
            "weights": self.weights,
        }
        return {key: value for key, value in record.items() if value}

    def copy_to(self, run_dir: Path) -> None:
        """Each version has a folder of its own, so those of earlier launches stay."""
        for name, file in self.files.items():
            path = run_dir / self.as_json()["copy"] / name
            if not path.exists():
                # Other users may have no right to read the originals.
                (run_dir / FOLDER).mkdir(mode=0o700, exist_ok=True)
                path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(path, file.data)


def parts_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what each part names, given an experiment's settings with its opponents as a list."""
    parts = {name: settings.get(name) for name in ("env", *_OF_LEARNER, "init_from", *RECORDED)}
    for name, team in (settings.get("teams") or {}).items():
        parts |= {f"teams.{name}.{key}": team.get(key) for key in (*_OF_LEARNER, "policy")}
    for index, entry in enumerate(settings.get("opponents") or ()):
        parts[f"opponents.{index}"] = entry["policy"]
    return {part: named for part, named in parts.items() if named is not None}


def versions_in(config: Mapping[str, Any]) -> dict[str, str]:
    """By part. A run from before format 4 has none."""
    return {part: record["version"] for part, record in config.get("sources", {}).items()}


def versions_by_name(config: Mapping[str, Any]) -> dict[tuple[str, str], str]:
    """By the kind of part and what it names, which is how two runs' sources are matched."""
    parts, versions = parts_of(config), versions_in(config)
    return {(kind_of(p), as_text(parts[p])): v for p, v in versions.items() if p in parts}


def kind_of(part: str) -> str:
    return "policy" if part.startswith("opponents.") else part.rpartition(".")[2]


def as_text(named: Any) -> str:
    return str(SavedPolicy(**named) if isinstance(named, Mapping) else named)


def identity(named: Any, version: str | None) -> tuple[str, str | None]:
    """Stays the same when a file or a run is moved. Without a version, its last name stands in."""
    if isinstance(named, Mapping):
        return "" if version else SavedPolicy(**named).label, version
    if references.names_a_file(named):
        return named.rpartition(":")[2] if version else Path(named).name, version
    return named, version


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
