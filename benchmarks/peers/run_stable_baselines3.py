"""Stable-Baselines3's PPO or SAC. The settings are the arguments of its class."""

import time
from types import ModuleType

import numpy as np
import stable_baselines3
from common import SETTINGS, report
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env


class Reporter(BaseCallback):
    _due = 0.0

    def _on_step(self) -> bool:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + 0.1
            returns = [episode["r"] for episode in self.model.ep_info_buffer or []]
            report(self.num_timesteps, self.model._n_updates, np.mean(returns) if returns else None)
        return True


def train(library: ModuleType) -> None:
    envs = make_vec_env(SETTINGS.pop("env"), SETTINGS.pop("envs"))
    algorithm = getattr(library, SETTINGS.pop("algorithm"))
    algorithm("MlpPolicy", envs, device="cpu", **SETTINGS).learn(10**9, Reporter())


if __name__ == "__main__":
    train(stable_baselines3)
