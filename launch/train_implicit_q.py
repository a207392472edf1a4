"""Implicit Q-learning on CartPole. First record some play, which may be random:

    mava-like record random --env=CartPole-v1 --episodes=500 --out=data/cartpole

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train,
        system="implicit_q",
        env="CartPole-v1",
        dataset="data/cartpole",
        max_updates=10_000,
    )
