"""Behaviour cloning on CartPole. First record a policy: mava-like record RUN --out=data/cartpole

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train, system="bc", env="CartPole-v1", dataset="data/cartpole", max_updates=5_000
    )
