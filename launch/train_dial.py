"""DIAL on the switch riddle: three prisoners learn to signal.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train, system="dial", env="switch_riddle", max_steps=1_000_000, eval_episodes=1000
    )
