"""MASAC on speaker and listener, with continuous actions.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train,
        system="masac",
        env="mpe2.simple_speaker_listener_v4",
        env_kwargs={"continuous_actions": True},
        max_steps=100_000,
    )
