"""Sable on simple_spread: one network with memory moves all three agents.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train, system="sable", env="mpe2.simple_spread_v3", max_steps=1_000_000
    )
