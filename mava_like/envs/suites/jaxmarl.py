"""JaxMARL's tasks, SMAX's maps against its heuristic enemy, and what their API does not say of them."""

from typing import Any

from mava_like.envs import wrappers
from mava_like.errors import import_extra, require_known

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


def part_with(state: Any, name: str) -> Any:
    """Returns the part of a state that has this field, or None. Wrappers nest a task's state."""
    import jax

    parts = jax.tree.leaves(state, is_leaf=lambda part: hasattr(part, name))
    return next((part for part in parts if hasattr(part, name)), None)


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
