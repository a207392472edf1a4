"""MADDPG on speaker-listener: two unlike agents with continuous actions.

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train,
        system="maddpg",
        env="mpe2.simple_speaker_listener_v4",
        env_kwargs={"continuous_actions": True},
        max_steps=300_000,
    )
