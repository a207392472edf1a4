"""Q-learning on CartPole, until it balances.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train, system="madqn", env="CartPole-v1", max_steps=300_000, stop_at_return=475
    )
