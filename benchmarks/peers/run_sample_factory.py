"""Sample Factory's APPO. The settings are its own flags."""

from typing import Any

import gymnasium
import numpy as np
from common import RUN_DIR, SETTINGS, report
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner


class BatchedCartPole(gymnasium.Env):
    """Sample Factory takes a batch of environments as one with many agents."""

    is_multiagent = True

    def __init__(self, count: int) -> None:
        self._env = CartPoleVectorEnv(count)
        self.num_agents = count
        self.observation_space = self._env.single_observation_space
        self.action_space = self._env.single_action_space

    def reset(self, **options: Any) -> Any:
        return self._env.reset()

    def step(self, actions: Any) -> Any:
        return self._env.step(np.asarray(actions))


def make_env(name: str, cfg: Any, *unused: Any, **more: Any) -> Any:
    return BatchedCartPole(cfg.batched_envs) if cfg.batched_envs else gymnasium.make(name)


class Reporter(AlgoObserver):
    def on_training_step(self, runner: Any, updates: int) -> None:
        returns = runner.policy_avg_stats.get("reward", [[]])[0]
        steps = runner.env_steps.get(0, 0) // runner.cfg.env_frameskip
        report(steps, updates, np.mean(returns) if returns else None)


def main() -> None:
    argv = [f"--train_dir={RUN_DIR}", "--device=cpu", "--with_wandb=False"]
    for name, value in SETTINGS.items():
        argv += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    parser, _ = parse_sf_args(argv)
    parser.add_argument("--batched_envs", type=int, default=0)
    if SETTINGS["env"].startswith("doom"):
        from sf_examples.vizdoom.doom.doom_params import add_doom_env_args, doom_override_defaults
        from sf_examples.vizdoom.train_vizdoom import register_vizdoom_components

        register_vizdoom_components()
        add_doom_env_args(parser)
        doom_override_defaults(parser)
    else:
        register_env(SETTINGS["env"], make_env)
    _, runner = make_runner(parse_full_cfg(parser, argv))
    runner.register_observer(Reporter())
    runner.init()
    runner.run()


if __name__ == "__main__":
    main()
