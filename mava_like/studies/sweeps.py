"""Runs an experiment on several seeds, over a grid, a search or a population."""

import dataclasses
import itertools
import logging
import math
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mava_like import settings
from mava_like.errors import UsageError, import_extra
from mava_like.experiment.config import Experiment
from mava_like.host.console import show_log_messages
from mava_like.report.comparison import Metric
from mava_like.report.style import printable
from mava_like.runs.study import BEST_FLAGS
from mava_like.settings import setting
from mava_like.studies import capacity, combinations, space
from mava_like.studies.combinations import MAX_RUNS, Values
from mava_like.studies.flag_file import as_flag_file
from mava_like.studies.folder import StudyFolder
from mava_like.studies.jobs import pickled
from mava_like.studies.kinds import MAX_WIDTH, Kinds
from mava_like.studies.pool import JobPool
from mava_like.studies.population import GENERATIONS, Population, evolve, require_changeable
from mava_like.studies.search import Search
from mava_like.studies.sources import SameSources

_LOG = logging.getLogger(__name__)

_POPULATION = 8

Checked = list[tuple[Values, Experiment]]
Outcome = tuple[JobPool, Values | None]  # With the values that a search has confirmed.


@dataclasses.dataclass(frozen=True)
class SweepOptions:
    """The sweep's own flags"""

    study_dir: str | None = setting(
        None, "The folder for the runs. If it holds a study, that goes on."
    )
    seeds: tuple[int, ...] = setting((), "As 0,1,2. By default, --seed alone.", minimum=0)
    grid: Any = setting(
        None, 'JSON from a flag\'s name to its values: {"system": ["ppo", "mappo"]}.'
    )
    parallel: int | None = setting(
        None, "Runs at a time. By default, as many as the cores allow.", minimum=1, maximum=1024
    )
    vectorize: int | None = setting(
        None,
        "The most runs in one compiled call. By default, as many as suit the device. With 1, each "
        "run has a process of its own.",
        minimum=1,
        maximum=MAX_WIDTH,
    )
    search: Any = setting(
        None,
        "JSON from a flag's name to log:LOW:HIGH, uniform:LOW:HIGH, int:LOW:HIGH or a list of "
        'choices: {"learning_rate": "log:1e-4:1e-2"}.',
    )
    trials: int | None = setting(None, "The trials of the whole search.", minimum=1)
    finalists: int = setting(2, "The best trials that are run again on fresh seeds.", minimum=1)
    fresh_seeds: int = setting(3, "How many seeds each finalist gets.", minimum=1)
    pbt: Any = setting(
        None, "Population-based training over these settings. JSON, as for --search."
    )
    population: int | None = setting(None, "Its members: 8 by default.", minimum=2)
    pbt_interval: int | None = setting(
        None, "Steps between its takeovers. By default, a tenth of the run.", minimum=1
    )
    mix_sources: bool = setting(
        False, "Goes on although your files, a suite or a saved opponent have changed."
    )


@dataclasses.dataclass(frozen=True)
class SweepResult:
    """How a sweep ended.

    Attributes:
        runs: Each run's state by its folder: `finished`, `failed`, `pruned`, `stopped`, `paused`
            or `waiting`.
        best: The values that a search has confirmed, or the last of a population's best member.
        exit_code: 0, or 128 plus a signal's number, or else 1 if anything failed or is left to do.
    """

    study_dir: Path
    runs: dict[Path, str]
    best: Values | None
    exit_code: int


def sweep(
    experiment: Experiment,
    study_dir: str | os.PathLike[str],
    seeds: Iterable[int] = (),
    grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]] | None = None,
    parallel: int | None = None,
    *,
    search: Mapping[str, Any] | None = None,
    trials: int | None = None,
    finalists: int = SweepOptions.finalists,
    fresh_seeds: int = SweepOptions.fresh_seeds,
    mix_sources: bool = False,
    vectorize: int | None = None,
    pbt: Mapping[str, Any] | None = None,
    population: int | None = None,
    pbt_interval: int | None = None,
) -> SweepResult:
    """Trains a run in `study_dir` for each seed and combination. Called again, it does what is left.

    The arguments are the flags of `mava-like sweep`. A run that fails raises nothing: see the result.

    Raises:
        UsageError: A combination is wrong, or contradicts the study. No run was started.
    """
    given = {"study_dir": study_dir, "grid": grid, "parallel": parallel, "search": search}
    given |= {"trials": trials, "finalists": finalists, "fresh_seeds": fresh_seeds}
    given |= {"mix_sources": mix_sources, "vectorize": vectorize}
    given |= {"pbt": pbt, "population": population, "pbt_interval": pbt_interval}
    listed: Any = seeds
    if not isinstance(seeds, str | int):
        listed = tuple(itertools.islice(seeds, MAX_RUNS + 1))
        if len(listed) > MAX_RUNS:
            raise UsageError(f"--seeds: there are too many runs. The limit is {MAX_RUNS:,}.")
    return run_sweep(experiment, settings.build(SweepOptions, given | {"seeds": listed}))


def run_sweep(experiment: Experiment, options: SweepOptions) -> SweepResult:
    show_log_messages()
    _refuse_conflicts(experiment, options)
    options = dataclasses.replace(options, seeds=options.seeds or (int(experiment.seed),))
    path = Path(options.study_dir or "").expanduser().absolute()
    is_grid, is_search = options.search is None and options.pbt is None, options.search is not None
    run = _run_grid if is_grid else _run_search if is_search else _run_populations
    pool, best = run(experiment, options, path)
    result = _result(path, pool, best, is_complete=is_grid or best is not None)
    lines = [f"To compare:  mava-like report {shlex.quote(str(path))}"]
    if pool.obstacle:
        lines.append(printable(pool.obstacle))
    elif is_search and result.best is not None:
        lines.append(
            f"To train it: mava-like train --flagfile={shlex.quote(str(path / BEST_FLAGS))}"
        )
    elif result.exit_code > (128 if is_search else 0):
        lines.append("The same command again goes on with the runs that have not finished.")
    elif result.exit_code:
        lines.append(f"No trial was confirmed, so {BEST_FLAGS} was not written.")
    _LOG.info("%s", "\n".join(lines))
    return result


def _refuse_conflicts(experiment: Experiment, options: SweepOptions) -> None:
    is_search, is_pbt = options.search is not None, options.pbt is not None
    for is_wrong, message in [
        (not options.study_dir, "--study_dir is needed, for example --study_dir=runs/study."),
        (experiment.run_dir, "--run_dir: a sweep names its runs' folders itself, in --study_dir."),
        (options.seeds and int(experiment.seed), "Give --seeds or --seed, not both."),
        (len(set(options.seeds)) < len(options.seeds), "--seeds: a seed comes twice."),
        (is_search and not options.trials, "--search needs --trials, for example --trials=20."),
        (options.trials and not is_search, "--trials needs --search."),
        (is_search and options.grid, "--search takes no --grid. Give it the lists, as choices."),
        (is_pbt and (is_search or options.grid), "--pbt takes no --search or --grid."),
        (options.population and not is_pbt, "--population needs --pbt."),
        (options.pbt_interval and not is_pbt, "--pbt_interval needs --pbt."),
    ]:
        if is_wrong:
            raise UsageError(message)


def _run_grid(experiment: Experiment, options: SweepOptions, path: Path) -> Outcome:
    grids = combinations.read_grids(options.grid)
    every = _experiments(experiment, combinations.expand(grids, len(options.seeds)))
    spelled = list(map(combinations.saved_values, grids))
    varied = [name for grid in grids for name in grid]
    saved = {"seeds": list(options.seeds), "grid": spelled}
    folder = StudyFolder(path, _base(experiment, every), varied, saved)
    # Seed by seed, so that a sweep that is cut short has something of every combination.
    runs = {
        folder.enter(each, values, seed): index
        for seed in options.seeds
        for index, (values, each) in enumerate(every)
    }
    unfinished = {index for name, index in runs.items() if folder.state(name) != "finished"}
    pool = _checked_pool(folder, [every[index] for index in sorted(unfinished)], options)
    with folder.held(), pool.opened():
        for name, index in runs.items():
            pool.add(name, every[index][1])
        pool.run()
    return pool, None


def _run_search(experiment: Experiment, options: SweepOptions, path: Path) -> Outcome:
    import_extra("optuna", "search")
    trials, seeds = options.trials or 0, options.seeds
    combinations.require_few_runs(trials * len(seeds) + options.finalists * options.fresh_seeds)
    dimensions = space.fitted(space.read_space(options.search), experiment)
    landmarks = _experiments(experiment, space.landmarks(dimensions))
    for _, each in landmarks:
        as_flag_file(each)
    spelled = combinations.saved_values(combinations.read_json(options.search, "search", ""))
    saved = {name: getattr(options, name) for name in ("trials", "finalists", "fresh_seeds")}
    saved |= {"seeds": list(seeds), "search": spelled}
    folder = StudyFolder(path, _base(experiment, landmarks), dimensions, saved)
    # On a GPU, one batch could hold all trials, and then none would learn from another.
    pool, best = _checked_pool(folder, landmarks, options, max(trials * len(seeds) // 4, 1)), None
    with folder.held(), pool.opened(), pool.writing():
        search = Search(folder, pool, experiment, dimensions, seeds, pool.metric)
        if search.explore(trials):
            fresh = range(max(seeds) + 1, max(seeds) + 1 + options.fresh_seeds)
            best = search.confirm(options.finalists, fresh)
    return pool, best


def _run_populations(experiment: Experiment, options: SweepOptions, path: Path) -> Outcome:
    size, steps = (
        options.population or _POPULATION,
        settings.build(Experiment, vars(experiment)).planned_steps,
    )
    combinations.require_few_runs(size * len(options.seeds))
    dimensions = space.read_space(options.pbt, "pbt")
    require_changeable(dimensions, experiment := combinations.with_values(experiment, {}))
    dimensions = space.fitted(dimensions, experiment)
    interval = options.pbt_interval or math.ceil(int(steps) / GENERATIONS)
    # Without its replay in the checkpoint, each generation would begin with an empty one.
    members = dataclasses.replace(experiment, checkpoint_replay=True)
    landmarks = _experiments(members, space.landmarks(dimensions))
    spelled = combinations.saved_values(combinations.read_json(options.pbt, "pbt", ""))
    saved = {"seeds": list(options.seeds), "pbt": spelled, "population": size}
    folder = StudyFolder(path, experiment, dimensions, saved | {"pbt_interval": interval})
    populations = [Population(folder, members, dimensions, x, size) for x in options.seeds]
    pool, best = _checked_pool(folder, landmarks, options), None
    with folder.held(), pool.opened(), pool.writing():
        best = evolve(populations, pool, interval)
    return pool, best


def _experiments(experiment: Experiment, every: Sequence[Values]) -> Checked:
    """Makes the quick checks of all combinations, before the slow ones of any."""
    found = []
    for values in every:
        try:
            found.append((values, combinations.with_values(experiment, values)))
        except UsageError as error:
            raise capacity.naming(values, error) from None
        pickled(found[-1][1])
    return found


def _base(experiment: Experiment, every: Checked) -> Experiment:
    """What all runs share. Its system is the first one, whose config gives the settings their types."""
    return combinations.with_values(experiment, {"system": every[0][1].system})


def _checked_pool(
    folder: StudyFolder, due: Checked, options: SweepOptions, widest: int = MAX_WIDTH
) -> JobPool:
    places, configs = [], folder.configs()
    kinds = Kinds(folder.varied, options.vectorize, widest)
    best_by = {config["best_by"] for config in configs}
    sources = SameSources(configs, options.mix_sources)
    if due:
        _LOG.info("Checking %d combination%s.", len(due), "s" * (len(due) > 1))
        needs, best_by = capacity.check_all(due, kinds)
        if (options.vectorize or 1) > 1 and not any(kinds.found):
            raise UsageError(
                "--vectorize needs runs in the compiled loop: an environment in JAX, one device, and "
                "no --num_executors, script as a player, or --launcher other than inline."
            )
        for _, experiment in due:
            sources.pinned(experiment)
        # Stacks in several processes would only take turns on the GPU.
        is_one_stack = all(kind and kind.on_gpu and kind.run_bytes for kind in kinds.found)
        places = capacity.find_places(
            needs, options.parallel or (1 if is_one_stack else None), due[0][1]
        )
    pool = JobPool(folder, places, Metric.shared_by(best_by), sources, kinds)
    if due:
        _LOG.info("Training up to %d at a time, in %s", pool.at_a_time, folder.path)
    return pool


def _result(path: Path, pool: JobPool, best: Values | None, is_complete: bool) -> SweepResult:
    runs = {job.run_dir: job.state for job in pool.jobs.values()}
    is_complete &= {"failed", "stopped"}.isdisjoint(runs.values()) and not pool.obstacle
    return SweepResult(path, runs, best, 128 + pool.signal if pool.signal else int(not is_complete))
