"""Shares the machine's cores and GPUs among the nodes."""

from typing import Any

from mava_like import machine
from mava_like.plan import Plan


def trainer_options(plan: Plan) -> dict[str, Any]:
    settings = plan.experiment
    shares_gpu = settings.inference == "central" and settings.trainer_devices == 1
    return {
        "device": settings.trainer_device,
        "num_devices": settings.trainer_devices,
        "gpu_share": 0.5 if shares_gpu else 1.0,
        "threads": settings.trainer_threads or _trainer_threads(plan),
    }


def inference_options(plan: Plan) -> dict[str, Any]:
    return {
        # `auto`, because under Ray a trainer on several GPUs may leave none.
        "device": "cpu" if plan.experiment.trainer_device == "cpu" else "auto",
        "gpu_share": 0.5,
        "threads": max(spare_cores(plan) // 2, 1),
    }


def spare_cores(plan: Plan) -> int:
    """Each executor has one thread, and the other nodes mostly wait."""
    return machine.cores() - (plan.experiment.num_executors or 1)


def _trainer_threads(plan: Plan) -> int | None:
    if plan.experiment.ray_address:
        return None  # Its machine may be another.
    data = plan.system.data
    executors_wait_for_it = data.kind == "queue" and not data.max_policy_lag
    # Convolutions are most of the work, wherever the executors stand.
    has_images = plan.system.spec.has_images
    if executors_wait_for_it or has_images:
        return machine.cores()
    return min(max(spare_cores(plan), 2), machine.cores())  # No executor works all the time.
