"""The dm_control suite."""

import os
from typing import Any

from mava_like.errors import import_extra, require_known


def load(name: str, /, **task_kwargs: Any) -> Any:
    """Loads `DOMAIN-TASK` from the dm_control suite."""
    os.environ.setdefault("MUJOCO_GL", "disable")  # Training needs no screen.
    suite = import_extra("dm_control.suite", "dm-control")
    require_known(name, map("-".join, suite.ALL_TASKS), "dm_control")
    # Some tasks, such as lqr, draw their model when they are made. All copies must have the same.
    return suite.load(*name.split("-"), task_kwargs={"random": 0} | task_kwargs)
