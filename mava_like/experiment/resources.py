"""Shares the machine's cores, memory and GPUs among the nodes."""

import os
from typing import Any

from mava_like.experiment.plan import Plan
from mava_like.host import machine

# One heap of huge pages, which keeps up to 2 GB that has been freed.
_REUSING_ALLOCATOR = {"arena_max": 1, "mmap_max": 0, "trim_threshold": 2**31, "hugetlb": 1}


def trainer_options(plan: Plan, trainers: int) -> dict[str, Any]:
    settings = plan.experiment
    shares_gpu = settings.inference == "central" and settings.trainer_devices == 1
    threads = _trainer_threads(plan)
    return {
        "device": settings.trainer_device,
        "num_devices": settings.trainer_devices,
        "gpu_share": (0.5 if shares_gpu else 1.0) / trainers,
        "threads": settings.trainer_threads or (threads and max(threads // trainers, 1)),
        "env": allocator_variables(plan),
    }


def service_variables(plan: Plan) -> dict[str, str]:
    """A service answers one call at a time, so one heap is enough for all its threads.

    Trimming does not return the top of any other heap, and glibc allows eight for each core.
    """
    is_read = plan.experiment.launcher == "launchpad" and "MALLOC_ARENA_MAX" not in os.environ
    return allocator_variables(plan) | ({"MALLOC_ARENA_MAX": "1"} if is_read else {})


def allocator_variables(plan: Plan) -> dict[str, str]:
    """For nodes that handle whole batches of images, and run none of an environment's threads.

    glibc would map each such buffer anew, and the kernel would fault in and clear every page.
    It reads its settings when a process starts, so they take effect only under Launchpad.
    """
    if not plan.spec.game.environment.team.spec.has_images or "GLIBC_TUNABLES" in os.environ:
        return {}
    settings = (f"glibc.malloc.{name}={value}" for name, value in _REUSING_ALLOCATOR.items())
    return {"GLIBC_TUNABLES": ":".join(settings)}


def inference_options(plan: Plan) -> dict[str, Any]:
    return {
        # `auto`, because under Ray a trainer on several GPUs may leave none.
        "device": "cpu" if plan.experiment.trainer_device == "cpu" else "auto",
        "gpu_share": 0.5,
        "threads": max(spare_cores(plan) // 2, 1),
    }


def spare_cores(plan: Plan) -> int:
    """Each executor has one thread, and the other nodes mostly wait."""
    return machine.cores() - max(plan.placement.feeding.num_executors, 1)


def _trainer_threads(plan: Plan) -> int | None:
    if plan.experiment.ray_address:
        return None  # Its machine may be another.
    pacesetter = plan.spec.learners[plan.spec.pacesetter]
    executors_wait_for_it = pacesetter.table.kind.on_policy and not pacesetter.data.max_policy_lag
    has_images = plan.spec.game.environment.team.spec.has_images
    # Convolutions are most of the work, wherever the executors stand.
    if plan.placement.is_compiled or executors_wait_for_it or has_images:
        return machine.cores()
    return min(max(spare_cores(plan), 2), machine.cores())  # No executor works all the time.
