"""d3rlpy's implicit Q-learning, on random play of its own."""

import d3rlpy
import gymnasium
from common import SETTINGS, report

if __name__ == "__main__":
    d3rlpy.seed(SETTINGS["seed"])
    env, steps = gymnasium.make(SETTINGS["env"]), SETTINGS["steps"]
    data = d3rlpy.dataset.create_fifo_replay_buffer(steps, env=env)
    d3rlpy.algos.RandomPolicyConfig().create().collect(env, data, None, n_steps=steps)
    layers = d3rlpy.models.VectorEncoderFactory(SETTINGS["hidden_sizes"])
    d3rlpy.algos.IQLConfig(
        actor_encoder_factory=layers,
        critic_encoder_factory=layers,
        value_encoder_factory=layers,
        batch_size=SETTINGS["batch_size"],
    ).create().fit(
        data,
        n_steps=10**8,
        n_steps_per_epoch=10**7,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=lambda _, epoch, updates: updates % 20 or report(0, updates, None),
    )
