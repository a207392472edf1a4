"""DMPO on dm_control's cartpole swing-up. Needs: pip install 'mava-like[dm-control]'

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train, system="dmpo", env="dm_control/cartpole-swingup", max_steps=300_000
    )
