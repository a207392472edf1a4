"""JaxMARL's IPPO, loaded from a checkout of its repository. The settings override its own config."""

import itertools
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock

import jax
import yaml
from common import SETTINGS, report


def main() -> None:
    folder, seed = Path(SETTINGS.pop("checkout")) / "baselines" / "IPPO", SETTINGS.pop("seed")
    config = yaml.safe_load((folder / "config" / "ippo_ff_mpe.yaml").read_text()) | SETTINGS
    updates = itertools.count(1)

    def log(metrics: dict[str, Any]) -> None:
        update = next(updates)
        # It logs the team's total, and we the mean over agents.
        agents = config["NUM_ACTORS"] // config["NUM_ENVS"]
        steps = update * config["NUM_ENVS"] * config["NUM_STEPS"]
        report(steps, update, float(metrics["returned_episode_returns"]) / agents)

    # Its script calls wandb.log after each update. Only its own main() needs the other two.
    stubs: dict[str, Any] = {
        "wandb": SimpleNamespace(log=log),
        "hydra": Mock(),
        "omegaconf": Mock(),
    }
    sys.modules.update(stubs)
    train = runpy.run_path(str(folder / "ippo_ff_mpe.py"))["make_train"](config)
    jax.block_until_ready(jax.jit(train)(jax.random.PRNGKey(seed)))


if __name__ == "__main__":
    main()
