"""Memory (PSS of all processes) and open files: over a long run, and as executors and replay grow."""

import time
from collections.abc import Sequence

import psutil
from absl import app, flags
from running import megabytes, of_all, slow_cartpole_flags, training

_LAUNCHER = flags.DEFINE_string("launcher", "auto", "The launcher to measure.")
_MINUTES = flags.DEFINE_float("minutes", 20, "The length of the long run; 0 skips it.")
_SCALING = flags.DEFINE_boolean(
    "scaling", True, "Also measures ten times the executors and replay."
)


def _long_run() -> None:
    # A 1 MB policy, published after every update and fetched at every policy call.
    system = "--system=madqn", "--hidden_sizes=512,512", "--batch_size=8", "--updates_per_call=1"
    replay = "--samples_per_insert=0.5", "--replay_size=2000", "--min_replay_size=100"
    executors = "--num_executors=2", "--envs_per_executor=4", "--variable_update_period=1"
    others = f"--launcher={_LAUNCHER.value}", "--max_steps=1e9", "--eval_episodes=1"
    with training(*system, *replay, *executors, *others, *slow_cartpole_flags(0.01)) as run:
        run.wait_for_every_executor()
        began = time.monotonic()
        for share in (0.05, 0.25, 0.5, 0.75, 1.0):
            time.sleep(max(began + share * 60 * _MINUTES.value - time.monotonic(), 0))
            counts, files = run.status()["counts"], of_all(run.process, psutil.Process.num_fds)
            print(
                f"minute {share * _MINUTES.value:g}: {megabytes(run.process):,.0f} MB, "
                f"{files:.0f} open files, {counts['trainer_steps']:,} versions, "
                f"{counts['get_variables_calls']:,} fetches",
                flush=True,
            )


def _with_full_replay(executors: int, replay_size: int) -> None:
    settings = (
        f"--num_executors={executors}",
        f"--replay_size={replay_size}",
        "--envs_per_executor=64",
    )
    others = "--system=madqn", "--env=CartPole-v1", "--samples_per_insert=0.25", "--max_steps=1e9"
    with training(f"--launcher={_LAUNCHER.value}", *settings, *others) as run:
        run.wait_for_every_executor()
        run.wait_for(lambda status: status["counts"]["executor_steps"] > 1.1 * replay_size)
        print(
            f"{executors} executors, replay of {replay_size:,}: {megabytes(run.process):,.0f} MB",
            flush=True,
        )


def main(_: Sequence[str]) -> None:
    if _MINUTES.value:
        _long_run()
    if _SCALING.value:
        for executors, replay_size in [(1, 20_000), (10, 20_000), (1, 200_000)]:
            _with_full_replay(executors, replay_size)


if __name__ == "__main__":
    app.run(main)
