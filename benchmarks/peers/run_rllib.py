"""RLlib's PPO. Agents of a team share one policy."""

import ray
from common import SETTINGS, report
from mpe2 import simple_spread_v3
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env


def main() -> None:
    ray.init(
        num_cpus=SETTINGS["workers"] + 1, include_dashboard=False, _node_ip_address="127.0.0.1"
    )
    register_env("spread", lambda _: ParallelPettingZooEnv(simple_spread_v3.parallel_env()))
    model = DefaultModelConfig(
        fcnet_hiddens=[64, 64], fcnet_activation="tanh", vf_share_layers=SETTINGS["shared_torso"]
    )
    config = (
        PPOConfig()
        .environment(SETTINGS["env"], disable_env_checking=True)
        .env_runners(num_env_runners=SETTINGS["workers"], num_envs_per_env_runner=SETTINGS["envs"])
        .rl_module(model_config=model)
        .training(use_kl_loss=False, **SETTINGS["training"])
        .debugging(seed=SETTINGS["seed"])
    )
    agents = 3 if SETTINGS["env"] == "spread" else 1
    if agents > 1:
        config = config.multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")
    algorithm = config.build_algo()
    while True:
        result = algorithm.train()["env_runners"]
        total = result.get("episode_return_mean")
        steps = int(result["num_env_steps_sampled_lifetime"])
        report(steps, algorithm.iteration, None if total is None else total / agents)


if __name__ == "__main__":
    main()
