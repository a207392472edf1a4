"""VDN on simple_spread: the team's value is the sum of its agents' values.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train, system="vdn", env="mpe2.simple_spread_v3", max_steps=500_000
    )
