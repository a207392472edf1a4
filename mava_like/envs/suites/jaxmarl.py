"""JaxMARL's tasks, and SMAX's maps against its heuristic enemy."""

from typing import Any

from mava_like.errors import import_extra, require_known


def load(task: str, /, **options: Any) -> Any:
    jaxmarl = import_extra("jaxmarl", "jaxmarl")
    smax = import_extra("jaxmarl.environments.smax.smax_env", "jaxmarl")
    maps = {f"smax/{name}": scenario for name, scenario in smax.MAP_NAME_TO_SCENARIO.items()}
    require_known(task, [*jaxmarl.registered_envs, *maps], "JaxMARL")
    if task in maps:
        return jaxmarl.make("HeuristicEnemySMAX", scenario=maps[task], **options)
    if isinstance(layout := options.get("layout"), str) and task == "overcooked":
        layouts = import_extra("jaxmarl.environments.overcooked", "jaxmarl").overcooked_layouts
        require_known(layout, layouts, "Overcooked")
        options["layout"] = layouts[layout]
    return jaxmarl.make(task, **options)
