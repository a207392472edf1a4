"""HAPPO on speaker and listener, whose two agents have different spaces.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train, system="happo", env="mpe2.simple_speaker_listener_v4", max_steps=300_000
    )
