"""R2D2 on CartPole without velocities, which needs memory.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train, system="r2d2", env="stateless_cartpole", num_executors=3, max_steps=310_000
    )
