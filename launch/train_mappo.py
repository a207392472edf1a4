"""MAPPO on simple_spread: three agents learn to cover three landmarks.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train, system="mappo", env="mpe2.simple_spread_v3", max_steps=1_000_000
    )
