"""Shares the machine's cores and GPUs among the nodes, and knows what relieves each of them."""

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
        "threads": max(_spare_cores(plan) // 2, 1),
    }


def remedies(plan: Plan) -> dict[str, str]:
    """For each kind of node, what to change when it is the slowest."""
    settings, config = plan.experiment, plan.system.config
    cheaper = [name for name in ("num_epochs", "samples_per_insert") if hasattr(config, name)]
    trainer = "".join(f"Lower --{name}, or t" for name in cheaper[:1]) or "T"
    if settings.launcher == "inline":
        executor = "Raise --num_executors under --launcher=auto, or raise --envs_per_executor."
    elif settings.ray_address or _spare_cores(plan) > 1:
        executor = "Raise --num_executors."
    else:
        executor = "Raise --envs_per_executor, or --num_executors on a machine with more cores."
    return {
        "trainer": f"{trainer}rain on a GPU with --trainer_device=gpu.",
        "executor": executor,
        "inference": "Raise --envs_per_executor, or use --inference=local.",
        "replay": "Lower --samples_per_insert, or raise --envs_per_executor."
        if hasattr(config, "samples_per_insert")
        else "Raise --envs_per_executor.",
        "variable_source": "Raise --variable_update_period.",
        "checkpointer": "Raise --checkpoint_seconds.",
        "metrics": "Raise --log_interval and --executor_log_interval.",
        # At leisure in a process of its own, it holds nobody up.
        **(
            {"evaluator": "Raise --eval_interval, or lower --eval_episodes."}
            if settings.eval_interval or settings.launcher == "inline"
            else {}
        ),
    }


def _spare_cores(plan: Plan) -> int:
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
    return min(max(_spare_cores(plan), 2), machine.cores())  # No executor works all the time.
