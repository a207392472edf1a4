"""PQN on CartPole.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(mava_like.train, system="pqn", env="CartPole-v1", max_steps=500_000)
