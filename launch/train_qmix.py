"""QMIX on the two-step game, where it finds the 8 that VDN misses.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(mava_like.train, system="qmix", env="two_step_game", max_steps=30_000)
