"""APPO from pixels, on ViZDoom. It needs the extra: pip install 'mava-like[vizdoom]'

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train,
        system="appo",
        env="vizdoom/health_gathering_supreme",
        max_steps=1_000_000,
        eval_interval=100_000,
    )
