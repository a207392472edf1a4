"""Opens a Minari dataset. It runs no code that the dataset names: the environment is the user's own."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mava_like.datasets import stored_spaces
from mava_like.datasets.episodes import Episode, from_stored
from mava_like.envs.team import Team
from mava_like.errors import EnvironmentFault, UsageError, import_extra

DATA, METADATA = "data", "metadata.json"
IN_STORE = "minari:"


def spelled(name: str) -> str:
    """Returns a dataset's name in a form that holds from any working directory."""
    return name if name.startswith(IN_STORE) else os.path.abspath(os.path.expanduser(name))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The episodes that a dataset had when it was opened. A `record` may still be adding more."""

    path: Path  # Minari's `data` folder.
    metadata: dict[str, Any]

    @classmethod
    def open(cls, name: str) -> "Dataset":
        """Takes a folder, or `minari:ID` for one in Minari's local store."""
        folder = Path(spelled(name))
        if name.startswith(IN_STORE):
            store = import_extra("minari.storage.datasets_root_dir", "minari")
            folder = store.get_dataset_path(name.removeprefix(IN_STORE))
        path = folder / DATA if (folder / DATA / METADATA).exists() else folder
        try:
            metadata = json.loads((path / METADATA).read_bytes())
            int(metadata["total_episodes"]), int(metadata["total_steps"]), metadata["data_format"]
        except (FileNotFoundError, NotADirectoryError):
            raise UsageError(
                f"There is no dataset in {folder}: it has no {DATA}/{METADATA}."
            ) from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path / METADATA} is cut off or damaged: {error!r}") from None
        return cls(path, metadata)

    @property
    def num_episodes(self) -> int:
        return int(self.metadata["total_episodes"])

    @property
    def num_steps(self) -> int:
        return int(self.metadata["total_steps"])

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.metadata, sort_keys=True).encode()).hexdigest()

    def storage(self, everyone: Team) -> Any:
        """Returns Minari's reader, once the dataset's spaces have been compared with the team's.

        `MinariStorage.read` would make the environment that the metadata names, if a space is missing.
        """
        deserialize = import_extra("minari.serialization", "minari").deserialize_space
        found, agents = [], list(map(str, everyone.agent_spaces))
        try:
            for name, wanted in zip(
                ("observation", "action"), stored_spaces.spaces_of(everyone), strict=True
            ):
                text = self.metadata.get(f"{name}_space")
                found.append(deserialize(text) if text else wanted)
                for difference in stored_spaces.differences(found[-1], wanted, name):
                    raise UsageError(
                        f"{self.path.parent} is not of this environment: {difference}."
                    )
            if self.metadata.get("agents", agents) != agents:
                raise UsageError(f"Its agents are {self.metadata['agents']}, and not {agents}.")
            kinds = import_extra("minari.dataset._storages", "minari")
            options = {x: self.metadata[x] for x in ("jpeg_encoding",) if x in self.metadata}
            return kinds.get_minari_storage(self.metadata["data_format"])(
                self.path, *found, **options
            )
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"Minari cannot open {self.path.parent}: {error!r}") from None

    def episodes(
        self, numbers: Iterable[int], everyone: Team, team: Team, with_state: bool
    ) -> Iterator[Episode]:
        """Yields what the agents of `team` saw and did, one episode at a time."""
        storage = self.storage(everyone)
        for number in map(int, numbers):
            where = f"Episode {number} of {self.path.parent}"
            try:
                (stored,) = storage.get_episodes([number])
            except Exception as error:
                raise UsageError(f"{where} is missing, cut off or damaged: {error!r}") from None
            try:
                yield from_stored(stored, everyone, team, with_state)
            except EnvironmentFault as fault:
                raise UsageError(f"{where}: {fault}") from None
