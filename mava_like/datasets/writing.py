"""Adds episodes to a Minari dataset, so that a kill at any moment leaves the earlier ones readable.

Minari's Arrow format has a folder for each episode. Minari writes a few at a time into a hidden
folder. They are then moved into the dataset, and last its metadata is replaced in one step.
"""

import contextlib
import inspect
import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from gymnasium import spaces

from mava_like.batch import Nest
from mava_like.datasets import stored_spaces
from mava_like.datasets.episodes import Episode, to_stored
from mava_like.datasets.reading import DATA, METADATA, Dataset
from mava_like.envs.team import Team
from mava_like.errors import UsageError, import_extra
from mava_like.runs.whole_files import write_whole

_FORMAT, _LOCK, _STAGE = "arrow", ".lock", ".staged"
_AT_A_TIME = 16  # After each episode, Minari adds up the sizes of all files in its folder.


class DatasetWriter:
    """Use `opened` around all calls of `add`.

    Args:
        recording: What made the episodes, for the metadata. It has a `policy` and an `env`.
    """

    def __init__(
        self, folder: Path, team: Team, recording: Mapping[str, Any], append: bool
    ) -> None:
        self._folder, self._team, self._append = folder, team, append
        self._recording = dict(recording) | {"episodes": 0, "steps": 0, "mean_return": 0.0}
        self._minari = import_extra("minari", "minari")
        self._storages = import_extra("minari.dataset.minari_storage", "minari").MinariStorage
        import_extra("pyarrow", "minari")
        self.metadata: dict[str, Any] = {}

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        lock = filelock.FileLock(self._folder / _LOCK, timeout=0)
        with contextlib.ExitStack() as stack:
            try:
                self._existing()
                self._folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(lock)
                stack.callback(shutil.rmtree, self._folder / _STAGE, ignore_errors=True)
                self.metadata = self._existing() or self._first_metadata()
                self._commit()
            except filelock.Timeout:
                raise UsageError(f"--out: another `record` is writing to {self._folder}.") from None
            except OSError as error:
                raise UsageError(f"--out: cannot write to {self._folder}: {error}") from None
            self.metadata["recordings"] = [*self.metadata.get("recordings", ()), self._recording]
            yield

    def add(self, episodes: Sequence[Episode]) -> None:
        buffer = import_extra("minari.data_collector.episode_buffer", "minari").EpisodeBuffer
        for start in range(0, len(episodes), _AT_A_TIME):
            stored = [to_stored(x, self._team) for x in episodes[start : start + _AT_A_TIME]]
            numbers = range(first := self.metadata["total_episodes"], first + len(stored))
            staged = self._new_storage()
            for each in stored:
                each["observations"] = _in_types_of(staged.observation_space, each["observations"])
                each["actions"] = _in_types_of(staged.action_space, each["actions"])
            staged.update_episodes(
                [buffer(id=n, **x) for n, x in zip(numbers, stored, strict=True)]
            )
            for number, episode in zip(numbers, stored, strict=True):
                target = self._folder / DATA / str(number)
                shutil.rmtree(target, ignore_errors=True)  # A kill may have left it unlisted.
                (self._folder / _STAGE / str(number)).rename(target)
                self._count(episode["rewards"], target)
            self._commit()

    def _existing(self) -> dict[str, Any] | None:
        """Returns the metadata of the dataset to go on with. Refuses a folder that holds anything else."""
        if self._folder.is_file():
            raise UsageError(f"--out: {self._folder} is a file. Name a folder.")
        if not (self._folder / DATA / METADATA).exists():
            if others := [
                x for x in self._folder.glob("[!.]*") if x.name != DATA or any(x.glob("[!.]*"))
            ]:
                raise UsageError(
                    f"--out: {self._folder} holds {others[0].name}. Name a new folder."
                )
            return None
        dataset = Dataset.open(str(self._folder))
        if not self._append:
            raise UsageError(
                f"--out: {self._folder} holds a dataset of {dataset.num_episodes:,} episodes. "
                "Name another folder, or give --append to add to it."
            )
        if "recordings" not in dataset.metadata:
            raise UsageError(
                f"--append: `record` did not write {self._folder}. Name another folder."
            )
        dataset.storage(self._team)
        return dataset.metadata

    def _new_storage(self) -> Any:
        """Minari would make JPEGs of pictures. Before 0.6, only a wider type keeps it from that."""
        shutil.rmtree(self._folder / _STAGE, ignore_errors=True)
        if self.metadata:
            deserialize = import_extra("minari.serialization", "minari").deserialize_space
            both = [
                deserialize(self.metadata[f"{name}_space"]) for name in ("observation", "action")
            ]
        else:
            both = [*stored_spaces.spaces_of(self._team, *[_widened][self._can_keep_pictures :])]
        options = {"jpeg_encoding": False} if self._can_keep_pictures else {}
        return self._storages.new(self._folder / _STAGE, *both, data_format=_FORMAT, **options)

    @property
    def _can_keep_pictures(self) -> bool:
        return "jpeg_encoding" in inspect.signature(self._storages.new).parameters

    def _first_metadata(self) -> dict[str, Any]:
        self._new_storage()
        (self._folder / DATA).mkdir(exist_ok=True)
        name = re.sub(r"[^-\w]+", "-", re.sub(r"-v\d+$", "", self._folder.name), flags=re.ASCII)
        return json.loads((self._folder / _STAGE / METADATA).read_bytes()) | {
            "dataset_id": f"{name}-v0",
            "minari_version": self._minari.__version__,
            "algorithm_name": self._recording["policy"],
            "env": self._recording["env"],
            "agents": list(map(str, self._team.agent_spaces)),
            "dataset_size": 0.0,
            "mean_return": 0.0,
            "recordings": [],
        }

    def _count(self, rewards: np.ndarray, folder: Path) -> None:
        paid = float(rewards.sum(dtype=float))
        for each, prefix in (self.metadata, "total_"), (self._recording, ""):
            each[f"{prefix}episodes"] += 1
            each[f"{prefix}steps"] += len(rewards)
            each["mean_return"] += (paid - each["mean_return"]) / each[f"{prefix}episodes"]
            each["min_return"] = min(each.get("min_return", paid), paid)
            each["max_return"] = max(each.get("max_return", paid), paid)
        self.metadata["dataset_size"] += sum(x.stat().st_size for x in folder.iterdir()) / 1e6

    def _commit(self) -> None:
        write_whole(self._folder / DATA / METADATA, json.dumps(self.metadata).encode())


def _widened(space: Any) -> Any:
    is_picture = space.dtype == np.uint8 and isinstance(space, spaces.Box) and len(space.shape) > 1
    return spaces.Box(space.low, space.high, dtype=np.int16) if is_picture else space


def _in_types_of(space: Any, value: Nest) -> Nest:
    if isinstance(space, spaces.Dict):
        return {key: _in_types_of(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_in_types_of, space, value))
    return np.asarray(value, space.dtype)
