"""The actions of a saved policy on fixed observations.

`python tests/released_actions.py tests/fixtures/format_N` records those of new runs beside that
folder. Run it with the version that wrote the runs.
"""

import json
import sys
from pathlib import Path

import numpy as np

import mava_like

_EPISODES, _STEPS = 3, 6
_FEATURES = {"CartPole-v1": 4, "Pendulum-v1": 3, "jax_toys:Walk": 2}


def _observation(env, random):
    if env == "two_step_game":
        return {agent: int(random.randint(3)) for agent in ("agent_0", "agent_1")}
    if env == "cases:stacked_beacon":
        return random.randint(256, size=(2, 16, 16, 3)).astype(np.uint8)
    if env == "jax_toys:Reel":
        return random.randint(256, size=(4, 16, 16)).astype(np.uint8)
    if env == "cases:Beacon":
        return random.randint(256, size=(16, 16, 3)).astype(np.uint8)
    return random.normal(size=_FEATURES[env]).astype(np.float32)


def actions_of(run_dir, checkpoint):
    env = json.loads((run_dir / "config.json").read_text())["env"]
    policy = mava_like.load_policy(run_dir, checkpoint)
    random, actions = np.random.RandomState(0), []  # NumPy keeps this generator's stream fixed.
    for _ in range(_EPISODES):
        policy.reset()
        for _ in range(_STEPS):
            action = policy.act(_observation(env, random))
            actions += np.ravel(
                list(action.values()) if isinstance(action, dict) else action
            ).tolist()
    return actions


def recorded_in(runs):
    return runs.with_name(f"{runs.name}_actions.json")


if __name__ == "__main__":
    runs = Path(sys.argv[1])
    path = recorded_in(runs)
    recorded = json.loads(path.read_text()) if path.exists() else {}
    for run in sorted(runs.iterdir()):
        for checkpoint in ("latest", "best"):
            if (name := f"{run.name}/{checkpoint}") not in recorded:
                recorded[name] = actions_of(run, checkpoint)
    lines = [f' "{name}": {json.dumps(actions)}' for name, actions in recorded.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
