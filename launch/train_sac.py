"""SAC on Pendulum.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(mava_like.train, system="sac", env="Pendulum-v1", max_steps=30_000)
