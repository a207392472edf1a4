"""JaxMARL's tasks, SMAX's maps against its heuristic enemy, and what their API does not say of them."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from mava_like.envs import wrappers
from mava_like.envs.painters import Painter, blank_axes, own_painter
from mava_like.envs.states import part_with
from mava_like.envs.suites import brax
from mava_like.errors import import_extra, require_known

Draw = Callable[[Any], Any]

# These end only after a number of rounds, which they bind when they are made.
_COUNTING_ROUNDS = "CoinGame", "InTheGrid", "InTheGrid_2p", "InTheMatrix"


def tasks() -> list[str]:
    return [*import_extra("jaxmarl", "jaxmarl").registered_envs, *_maps()]


def load(task: str, /, **options: Any) -> Any:
    jaxmarl = import_extra("jaxmarl", "jaxmarl")
    require_known(task, tasks(), "JaxMARL")
    if task in (maps := _maps()):
        return jaxmarl.make("HeuristicEnemySMAX", scenario=maps[task], **options)
    if isinstance(layout := options.get("layout"), str) and task == "overcooked":
        layouts = import_extra("jaxmarl.environments.overcooked", "jaxmarl").overcooked_layouts
        require_known(layout, layouts, "Overcooked")
        options["layout"] = layouts[layout]
    return jaxmarl.make(task, **options)


def scripted_agents(env: Any) -> list[str]:
    """Returns the agents that the task lists, but moves by a script of its own."""
    return list(env.good_agents) if _is(env, "SimpleFacmacMPE") else []


def with_agents_first(env: Any, observation: Any) -> Any:
    """For an observation that is not a dict by agent. STORM's inventory has a column for each."""
    has_columns = (
        _is(env, "InTheGrid") and isinstance(observation, dict) and "inventory" in observation
    )
    return {**observation, "inventory": observation["inventory"].T} if has_columns else observation


def explained(env: Any, state: Any, outcome: Any) -> Any:
    """Returns the `Outcome` of a step with its kind of end, or None for a task that is not known."""
    if _is(env, "SMAX"):
        return _battle(env, part_with(state, "unit_alive"), outcome)
    if _is(env, "SwitchRiddle"):  # Its last day is a rule of the game, after which nothing follows.
        return outcome
    if any(_is(env, name) for name in _COUNTING_ROUNDS):
        rounds = part_with(state, "outer_t").outer_t
        is_cut = outcome.last & (rounds >= env.num_outer_steps)
        return outcome._replace(done=outcome.done & ~is_cut, truncated=is_cut)
    return None


def painter(env: Any) -> Painter | None:
    """Each family of tasks has a visualiser of its own kind."""
    if wrappers.is_from(env, "brax", "PipelineEnv"):
        return brax.painter(env)
    for class_name, field, make in _PAINTERS:
        if task := wrappers.layer_from(env, "jaxmarl", class_name):
            return _of_part(make(task), field)
    return own_painter(env)


def _of_part(draw: Draw, field: str) -> Painter:
    return Painter(lambda state: draw(part_with(state, field)))


def _particles(env: Any) -> Draw:
    module = import_extra("jaxmarl.environments.mpe.mpe_visualizer", "jaxmarl")
    view: Any = None

    def draw(state: Any) -> Any:
        nonlocal view
        view = view or module.MPEVisualizer(env, [state])
        view.state_seq = [state]
        view.update(0)
        return view.fig

    return draw


def _units(env: Any) -> Draw:
    """Shows no shots, since those happen between two steps."""
    axes, no_attacks = blank_axes(), dict.fromkeys(env.agents, 0)
    return lambda state: env.init_render(axes, (None, state, no_attacks), 0, state.step).figure


def _kitchen(env: Any) -> Draw:
    view = import_extra("jaxmarl.viz.overcooked_visualizer", "jaxmarl").OvercookedVisualizer
    inside = slice(env.agent_view_size - 2, 2 - env.agent_view_size)
    return lambda state: view._render_grid(
        np.asarray(state.maze_map[inside, inside]),
        agent_dir_idx=np.asarray(state.agent_dir_idx),
        agent_inv=np.asarray(state.agent_inv),
    )


def _second_kitchen(env: Any) -> Draw:
    module = importlib.import_module("jaxmarl.viz.overcooked_v2_visualizer")  # It needs imageio.
    return module.OvercookedV2Visualizer()._render_state


def _robots(env: Any) -> Draw:
    axes = blank_axes()

    def draw(state: Any) -> Any:
        axes.clear()
        env.init_render(axes, state, lidar=False)
        return axes.figure

    return draw


# A class of task, a field of its state, and what makes its drawing function.
_PAINTERS = (
    ("SimpleMPE", "p_pos", _particles),
    ("SMAX", "unit_alive", _units),
    ("Overcooked", "maze_map", _kitchen),
    ("OvercookedV2", "grid", _second_kitchen),
    ("JaxNav", "map_data", _robots),
)


def _maps() -> dict[str, Any]:
    smax = import_extra("jaxmarl.environments.smax.smax_env", "jaxmarl")
    return {f"smax/{name}": scenario for name, scenario in smax.MAP_NAME_TO_SCENARIO.items()}


def _battle(env: Any, state: Any, outcome: Any) -> Any:
    """Papers report the share of wins. The units say who won, whatever the rewards are."""
    smax = wrappers.owner_of(env, "compute_reward")
    allies, enemies = state.unit_alive[: smax.num_allies], state.unit_alive[smax.num_allies :]
    is_cut = outcome.last & smax.is_terminal(state) & allies.any() & enemies.any()
    won = outcome.last & allies.any() & ~enemies.any()
    return outcome._replace(truncated=is_cut, info={"won": won, **outcome.info})


def _is(env: Any, class_name: str) -> bool:
    return wrappers.is_from(env, "jaxmarl", class_name)
