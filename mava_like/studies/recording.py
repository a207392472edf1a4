"""Plays a policy, and writes its episodes as a dataset."""

import contextlib
import dataclasses
import logging
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from mava_like import settings
from mava_like.compute.acting import JointPolicy
from mava_like.compute.evaluation import EvaluationLoop
from mava_like.compute.players import on_device
from mava_like.datasets.cutting import EpisodeCutter
from mava_like.datasets.writing import DatasetWriter
from mava_like.envs.adapters.base import Adapter
from mava_like.errors import FatalError, UsageError
from mava_like.host import references
from mava_like.host.console import LiveView, figure, show_log_messages
from mava_like.policies import fixed, games
from mava_like.policies.assembly import PolicySettings
from mava_like.rollout.game import Game
from mava_like.rollout.spec import derive_seed
from mava_like.runs.folder import saved_settings
from mava_like.runs.ranking import MAX_EPISODES
from mava_like.runs.saved_policy import SavedPolicy
from mava_like.runs.saved_values import as_json
from mava_like.settings import setting

_LOG = logging.getLogger(__name__)

_ENVS, _ENVS_WITH_IMAGES = 64, 8  # Each holds its episode in memory until that ends.
_PLAIN_SECONDS = 10.0


@dataclasses.dataclass(frozen=True)
class RecordOptions:
    """mava-like record POLICY  The policy is random, RUN[:CHECKPOINT] or file.py:name."""

    out: str | None = setting(None, "A new folder for the dataset.")
    episodes: int = setting(100, "The episodes to add.", minimum=1, maximum=MAX_EPISODES)
    env: Any = setting(None, "By default, the run's own environment.")
    env_kwargs: dict[str, Any] | None = setting(None, "JSON, passed to the environment.")
    eval_mode: Literal["greedy", "sample"] | None = setting(
        None, "sample acts as in training. By default, the run's own."
    )
    append: bool = setting(False, "Adds to the dataset in --out.")
    seed: int = setting(0, "Seeds the environments and the policy.", minimum=0)


@dataclasses.dataclass(frozen=True)
class Recording:
    """A whole dataset, with what earlier recordings added. A return is averaged over the agents."""

    path: Path
    episodes: int
    steps: int
    mean_return: float


def record(
    policy: Any,
    out: str | os.PathLike[str],
    episodes: int = RecordOptions.episodes,
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    *,
    eval_mode: str | None = None,
    append: bool = False,
    seed: int = 0,
) -> Recording:
    """Writes whole episodes of `policy` to the folder `out`, as a Minari dataset.

    The arguments are the flags of `mava-like record`. It never writes over a dataset.
    """
    show_log_messages()
    given = {"out": out, "episodes": episodes, "env": env, "env_kwargs": env_kwargs}
    options = settings.build(
        RecordOptions, given | {"eval_mode": eval_mode, "append": append, "seed": seed}
    )
    if not options.out:
        raise UsageError("record needs --out, for example --out=data/medium.")
    played = games.settings_to_play([policy], env, options.env_kwargs)
    game = _game(policy, played, environment := played.open_environment(), options)
    made_by = {
        "policy": fixed.policy_name(policy),
        "env": references.spell(played.env),
        "env_kwargs": as_json(played.env_kwargs),
        "eval_mode": options.eval_mode,
        "seed": seed,
    }
    folder, team = Path(options.out).expanduser().absolute(), environment.team
    writer = DatasetWriter(folder, team, made_by, options.append)
    count = min(options.episodes, _ENVS_WITH_IMAGES if team.spec.has_images else _ENVS)
    with writer.opened(), contextlib.closing(progress := _Progress(options.episodes)):

        def write(finished: list[Any]) -> None:
            try:
                writer.add(finished)
            except OSError as error:
                raise FatalError(
                    f"Could not write to {folder}: {error}. Earlier episodes are kept."
                ) from None
            progress.add(len(finished))

        loop = EvaluationLoop(
            JointPolicy({}), game, count, played.eval_episode_steps, keeps_steps=True
        )
        with contextlib.closing(loop), contextlib.closing(EpisodeCutter(write)) as cutter:
            # Episodes that are added must not repeat the earlier ones.
            seed = derive_seed(options.seed, writer.metadata["total_episodes"])
            roster, context = on_device(game.rosters[0]), JointPolicy({}).context({})
            loop.scores({}, context, roster, options.episodes, seed, cutter.add)
    totals = (writer.metadata[name] for name in ("total_episodes", "total_steps", "mean_return"))
    result = Recording(folder, *totals)
    _LOG.info(
        "%s has %s episodes and %s steps, with a mean return of %s.",
        *(folder, f"{result.episodes:,}", f"{result.steps:,}", figure(result.mean_return)),
    )
    return result


def _game(
    policy: Any, played: PolicySettings, environment: Adapter, options: RecordOptions
) -> Game:
    """A run's fixed teams play as they did in training."""
    seated: games.Seated = {}
    if fixed.is_saved_run(policy):
        teams = saved_settings(SavedPolicy.of(policy).run, {})["teams"]
        seated = games.fixed_teams(dataclasses.replace(played, teams=teams), environment)
    taken = {agent for _, agents in seated.values() for agent in agents}
    agents = [agent for agent in environment.team.spec.agents if agent not in taken]
    mode: Any = options.eval_mode or "varied"
    entrant = fixed.find_player(policy, played, environment, agents, mode)
    return games.seated_game(environment, {"recorded": (entrant, agents), **seated})


class _Progress:
    """A bar on a terminal, and a plain line now and then elsewhere."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._shown_at = total, 0, time.monotonic()
        self._live = LiveView() if sys.stderr.isatty() else None
        self.add(0)

    def add(self, episodes: int) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar

        self._done += episodes
        line = f"Recorded {self._done:,} of {self._total:,} episodes."
        if self._live:
            self._live.draw(Group(line, ProgressBar(self._total, self._done, width=60)))
        elif time.monotonic() - self._shown_at > _PLAIN_SECONDS:
            self._shown_at = time.monotonic()
            _LOG.info("%s", line)

    def close(self) -> None:
        if self._live:
            self._live.close()
