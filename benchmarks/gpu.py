"""Trains on the GPU and on the CPU of one machine, and prints the table in docs/performance.md."""

import re
import time
from collections.abc import Sequence

from absl import app, flags
from running import training

from mava_like.runs.metrics import read_records

_ONLY = flags.DEFINE_string("only", "", "Runs the rows whose name matches this regular expression.")
_SECONDS = flags.DEFINE_float("seconds", 6, "Of training, for each figure.")

_CARTPOLE = "--system=ppo --env=CartPole-v1 --batch_size=16384 --minibatch_size=1024"
_CARTPOLE += " --activation=tanh"
_SAC = "--system=sac --env=Pendulum-v1 --hidden_sizes=256,256 --batch_size=256"
_SAC += " --samples_per_insert=256 --envs_per_executor=32 --updates_per_call=32 --log_interval=32"
_DOOM = "--system=appo --env=vizdoom/health_gathering_supreme"
_INLINE, _CENTRAL = "--launcher=inline", "--inference=central"
_WIDE = f"{_INLINE} --envs_per_executor=4096 --rollout_length=32 --batch_size=131072"
_WIDE += " --minibatch_size=32768 --num_epochs=4 --hidden_sizes=64,64 --executor_log_interval=1e6"
# What each row counts, and its flags.
_ROWS = {
    "`ppo`, CartPole, inline: steps/s": ("executor_steps", f"{_CARTPOLE} {_INLINE}"),
    "`sac` 256x256, inline: updates/s": ("trainer_steps", f"{_SAC} {_INLINE}"),
    "`flashsac`, batches of 256, inline: updates/s": (
        "trainer_steps",
        f"--system=flashsac --env=Pendulum-v1 --log_interval=8 {_INLINE} --batch_size=256 "
        "--samples_per_insert=32 --updates_per_call=2 --n_step=3",
    ),
    "`ppo`, gymnax's CartPole, compiled, 4,096 environments: steps/s": (
        "executor_steps",
        f"--system=ppo --env=gymnax/CartPole-v1 {_WIDE}",
    ),
    "`mappo`, JaxMARL's simple_spread, compiled, 4,096 environments: steps/s": (
        "executor_steps",
        f"--system=mappo --env=jaxmarl/MPE_simple_spread_v3 {_WIDE}",
    ),
    "`ppo`, Pgx's Connect Four, compiled, 4,096 environments: steps/s": (
        "executor_steps",
        f"--system=ppo --env=pgx/connect_four {_WIDE}",
    ),
    "`ppo`, Pgx's Connect Four, compiled, with a pool of 20 past selves: steps/s": (
        "executor_steps",
        f"--system=ppo --env=pgx/connect_four {_WIDE} --opponents=latest:0.3,past:0.7 --pool_size=20",
    ),
    "`sac` 256x256, gymnax's Pendulum, compiled: updates/s": (
        "trainer_steps",
        f"{_SAC} --env=gymnax/Pendulum-v1 {_INLINE}",
    ),
    "`appo`, ViZDoom, inline: steps/s": ("executor_steps", f"{_DOOM} {_INLINE}"),
    "`appo`, ViZDoom, inline, central inference: steps/s": (
        "executor_steps",
        f"{_DOOM} {_INLINE} {_CENTRAL}",
    ),
    "`appo`, ViZDoom, `ray`, 12 executors: steps/s": (
        "executor_steps",
        f"{_DOOM} --launcher=ray --num_executors=12 --envs_per_executor=8",
    ),
    "`appo`, ViZDoom, `ray`, 12 executors, central inference: steps/s": (
        "executor_steps",
        f"{_DOOM} --launcher=ray --num_executors=12 --envs_per_executor=8 {_CENTRAL}",
    ),
}
_COMMON = "--eval_interval=1e10", "--eval_episodes=1", "--max_steps=1e10"


def _rate(count: str, arguments: str, device: str) -> float:
    with training(*arguments.split(), *_COMMON, f"--trainer_device={device}") as run:
        run.wait_for(lambda status: status["counts"].get("trainer_steps"))
        time.sleep(_SECONDS.value)
        run.status()  # Raises if the run has failed.
        records = [record for record in read_records(run.dir) if record["source"] == "trainer"]
    first, last = records[len(records) // 5], records[-1]  # The first fifth warms up.
    return (last[count] - first[count]) / (last["seconds"] - first["seconds"])


def main(_: Sequence[str]) -> None:
    print("| Work | GPU | CPU | Ratio |\n|---|---|---|---|")
    for name, row in _ROWS.items():
        if re.search(_ONLY.value, name):
            gpu, cpu = _rate(*row, "gpu"), _rate(*row, "cpu")
            print(f"| {name} | {gpu:,.0f} | {cpu:,.0f} | {gpu / cpu:.1f}x |", flush=True)


if __name__ == "__main__":
    app.run(main)
