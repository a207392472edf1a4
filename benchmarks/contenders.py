"""Who runs what in the comparison, with which settings.

On each work, all have the same network, epochs and minibatch size. The rest is each one's fastest
of the settings that docs/performance.md lists as tried.
"""

import dataclasses
from pathlib import Path
from typing import Any

import gymnasium

US = "mava-like"
# What pip installs for each peer, besides PyTorch.
PEERS = {
    "sample_factory": ("sample-factory==2.1.1", "vizdoom==1.3.3"),
    "rllib": ("ray[rllib]==2.61.0", "mpe2==1.1.1"),
    "stable_baselines3": ("stable-baselines3==2.9.2",),
}
TORCH = "torch==2.13.0"


@dataclasses.dataclass(frozen=True)
class Contender:
    who: str
    settings: dict[str, Any]
    seconds: float = 8  # Of training, for the rates.
    goal: float | None = None  # It runs on until its training return reaches this.
    threads: int | None = 1  # A peer's OMP_NUM_THREADS.


def plain_cartpole() -> gymnasium.Env[Any, Any]:
    """Named by its id, CartPole would be batched."""
    return gymnasium.make("CartPole-v1")


def _ours(seconds: float = 8, goal: float | None = None, **settings: Any) -> Contender:
    # The peers do not evaluate while they train, so neither do we.
    common = {"eval_interval": 10**10, "eval_episodes": 1, "max_steps": 10**10}
    return Contender(US, common | settings, seconds, goal, threads=None)


def _our_cartpole(system: str, launcher: str, **changes: Any) -> Contender:
    settings = {"env": "CartPole-v1", "minibatch_size": 1024, "num_epochs": 4, "shared_torso": True}
    settings |= {
        "batch_size": 16384,
        "learning_rate": 3e-3,
        "num_executors": 1,
        "activation": "tanh",
    }
    return _ours(goal=475, system=system, launcher=launcher, **settings | changes)


def _sample_factory_cartpole(**changes: Any) -> Contender:
    settings = {"env": "CartPole-v1", "encoder_mlp_layers": [64, 64], "nonlinearity": "tanh"}
    settings |= {"use_rnn": False, "rollout": 32, "batch_size": 1024, "num_epochs": 4}
    settings |= {"num_batches_per_epoch": 4, "learning_rate": 3e-3, "ppo_clip_ratio": 0.2}
    settings |= {"reward_scale": 0.1, "decorrelate_envs_on_one_worker": False, "num_workers": 1}
    settings |= {"num_envs_per_worker": 1, "worker_num_splits": 1, "batched_sampling": True}
    return Contender("sample_factory", settings | changes, goal=475)


def _rllib(
    env: str, workers: int, envs: int, batch: int, minibatch: int, lr: float
) -> dict[str, Any]:
    training = {"train_batch_size_per_learner": batch, "minibatch_size": minibatch, "lr": lr}
    training |= {"num_epochs": 4, "lambda_": 0.95, "vf_loss_coeff": 0.01, "vf_clip_param": 1e4}
    training |= {"gamma": 0.9, "lambda_": 0.8} if env == "spread" else {}
    sizes = {"workers": workers, "envs": envs, "shared_torso": env != "spread"}
    return {"env": env, "training": training, **sizes}


def _sac(width: int, batch: int) -> dict[str, Contender]:
    """Both make one update for each step."""
    ours = {"hidden_sizes": f"{width},{width}", "batch_size": batch, "samples_per_insert": batch}
    ours |= {"envs_per_executor": 32, "updates_per_call": 32, "log_interval": 32}
    theirs = {"policy_kwargs": {"net_arch": [width, width]}, "batch_size": batch, "envs": 32}
    theirs |= {"algorithm": "SAC", "env": "Pendulum-v1", "gradient_steps": 32}
    return {
        f"sac {width}: sb3": Contender("stable_baselines3", theirs),
        f"sac {width}: ours": _ours(system="sac", env="Pendulum-v1", launcher="inline", **ours),
    }


_PLAIN = f"{Path(__file__).absolute()}:plain_cartpole"
_SB3_PPO = {"algorithm": "PPO", "env": "CartPole-v1", "envs": 32, "n_steps": 128}
_SB3_PPO |= {"batch_size": 1024, "n_epochs": 4, "learning_rate": 1e-2}
_DOOM = {"env": "doom_health_gathering_supreme", "batch_size": 1024, "num_epochs": 1, "rollout": 32}
_DOOM |= {"num_workers": 2, "num_envs_per_worker": 16, "decorrelate_envs_on_one_worker": False}
_SPREAD = {"env": "mpe2.simple_spread_v3", "batch_size": 2048, "minibatch_size": 512}
_SPREAD |= {
    "discount": 0.9,
    "gae_lambda": 0.8,
    "num_epochs": 4,
    "num_executors": 2,
    "activation": "tanh",
}

CONTENDERS = {
    "batched: sample factory": _sample_factory_cartpole(batched_envs=128),
    "batched: appo, launchpad": _our_cartpole("appo", "launchpad"),
    "batched: appo, ray": _our_cartpole("appo", "ray"),
    "batched: ppo, inline": _our_cartpole("ppo", "inline"),
    "start: launchpad": _our_cartpole("appo", "launchpad", batch_size=4096, seconds=0),
    "start: ray": _our_cartpole("appo", "ray", batch_size=4096, seconds=0),
    "start: sb3": Contender("stable_baselines3", _SB3_PPO, seconds=0, goal=475),
    "plain: sample factory": _sample_factory_cartpole(num_workers=2, num_envs_per_worker=64),
    "plain: rllib": Contender("rllib", _rllib("CartPole-v1", 2, 64, 4096, 1024, 3e-3)),
    "plain: appo": _our_cartpole("appo", "launchpad", env=_PLAIN, batch_size=4096, num_executors=2),
    "spread: rllib": Contender("rllib", _rllib("spread", 2, 10, 2048, 512, 1e-3), seconds=12),
    "spread: ppo": _ours(12, system="ppo", launcher="launchpad", **_SPREAD),
    "doom: sample factory": Contender("sample_factory", _DOOM, seconds=24),
    "doom: appo": _ours(
        24,
        system="appo",
        env="vizdoom/health_gathering_supreme",
        launcher="launchpad",
        num_executors=2,
        minibatch_size=1024,
    ),
    **_sac(128, 128),
    **_sac(256, 256),
    "r2d2": _ours(system="r2d2", env="stateless_cartpole", launcher="launchpad", log_interval=20),
}
