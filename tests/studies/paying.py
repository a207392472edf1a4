"""A user's own file, with an environment whose return is chosen."""

import time

from toys import Constant


class Paying(Constant):
    """Pays `pay` for each of its 5 steps, and reports that as a cost too."""

    def __init__(self, pay=1.0, step_seconds=0.0):
        super().__init__()
        self._pay, self._step_seconds = pay, step_seconds

    def step(self, action):
        time.sleep(self._step_seconds)
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, self._pay, terminated, truncated, {"cost": self._pay}
