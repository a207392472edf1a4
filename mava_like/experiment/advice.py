"""For each kind of node, what to change when it is the bottleneck."""

from mava_like.experiment.plan import Plan
from mava_like.experiment.resources import spare_cores
from mava_like.launchers import IN_ONE_THREAD
from mava_like.runs.bottleneck import TRAINER_ON_GPU


def advice_by_node(plan: Plan) -> dict[str, str]:
    settings = plan.experiment
    has_replay = not plan.spec.learners[plan.spec.pacesetter].table.kind.on_policy
    advice = {
        "trainer": _for_trainer(plan, "train on a GPU with --trainer_device=gpu"),
        TRAINER_ON_GPU: _for_trainer(plan, "train on more GPUs with --trainer_devices"),
        "executor": _for_executors(plan),
        "inference": "Raise --envs_per_executor, or use --inference=local.",
        "replay": "Raise --replay_shards, or "
        + ("lower --samples_per_insert." if has_replay else "raise --envs_per_executor."),
        "variable_source": "Raise --variable_update_period.",
        "checkpointer": "Raise --checkpoint_seconds.",
        "metrics": "Raise --log_interval and --executor_log_interval.",
    }
    if plan.placement.is_compiled and not settings.dataset:
        advice["trainer"] += " If the environment is slow, spread it with --num_executors."
    # Without an interval, and in a process of its own, the evaluator holds nobody up.
    if settings.eval_interval or settings.launcher in IN_ONE_THREAD:
        advice["evaluator"] = "Set a longer --eval_interval, or lower --eval_episodes."
    return advice


def _for_trainer(plan: Plan, hardware: str) -> str:
    for name in () if plan.experiment.dataset else ("num_epochs", "samples_per_insert"):
        if any((getattr(x.config, name, None) or 0) > 1 for x in plan.policy.systems.values()):
            return f"Lower --{name}, or {hardware}."
    return f"Use a smaller network, or {hardware}."


def _for_executors(plan: Plan) -> str:
    if plan.experiment.launcher in IN_ONE_THREAD:
        return "Raise --num_executors under --launcher=auto, or raise --envs_per_executor."
    if plan.experiment.ray_address or spare_cores(plan) > 1:
        return "Raise --num_executors."
    return "Raise --envs_per_executor, or --num_executors on a machine with more cores."
