"""The commands `evaluate` and `export`."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jax

from mava_like.cli import flags
from mava_like.compute.exploitability import EXPLOITABILITY
from mava_like.errors import UsageError
from mava_like.host.console import figure, printing_to
from mava_like.policies.assembly import PolicySettings
from mava_like.policies.export import export_policy, samples
from mava_like.policies.onnx_export import export_onnx
from mava_like.policies.saved import Policy, load_policy
from mava_like.policies.video import prefer_offscreen_rendering
from mava_like.runs.outputs import refuse_suffixes, replacing
from mava_like.runs.ranking import MAX_EPISODES
from mava_like.settings import setting

_OTHER_FORMATS = ".pt .pth .tflite .pb .h5 .keras .npz .pkl .safetensors .zip .json"


@dataclasses.dataclass(frozen=True)
class _PolicyFlags:
    run_dir: str | None = setting(None, "The run's folder.")
    checkpoint: str = setting(
        "latest", "latest, best, or a name in checkpoints/, such as step-5000."
    )
    env: str | None = setting(None, "Replaces the run's environment, for example a moved file.")
    env_kwargs: dict[str, Any] | None = setting(None, "Replaces the run's environment arguments.")
    system: str | None = setting(None, "The run's own system file, if it has moved.")
    encoder: str | None = setting(None, "The run's own encoder, if its file has moved.")
    state_encoder: str | None = setting(None, "The same for the global state's.")

    team: str | None = setting(None, "In a run with --teams, the one to score or to export.")

    def load(self, **options: Any) -> Policy:
        if self.run_dir is None:
            raise UsageError("--run_dir is needed.")
        changes = {n: v for n, v in vars(self).items() if n in PolicySettings.__annotations__}
        given = {
            name: value for name, value in changes.items() if value is not None and name != "seed"
        }
        return load_policy(self.run_dir, self.checkpoint, **given, **{"team": self.team, **options})


@dataclasses.dataclass(frozen=True)
class _EvaluateFlags(_PolicyFlags):
    """Which saved policy to play, and how."""

    episodes: int = setting(10, "Episodes to play.", minimum=1, maximum=MAX_EPISODES)
    seed: int = setting(0, "Seeds the environments.", minimum=0, maximum=2**30)
    json: bool = setting(False, "Prints one JSON object.")
    video: str | None = setting(None, "Records the episodes to this .mp4, .webm or .gif file.")
    eval_mode: Literal["greedy", "sample"] | None = setting(
        None, "greedy or sample; else the run's."
    )
    log_info: tuple[str, ...] | None = setting(None, "Keys of info, in place of the run's.")
    opponents: str | None = setting(None, "Policies to play against, as random,bots.py:greedy.")
    against: dict[str, Any] = setting(
        {}, 'JSON from a team to a policy in its place: {"prey": "random"}.'
    )
    num_simulations: int | None = setting(
        None, "Of a search, in place of the run's. With 0, the network plays alone.", minimum=0
    )
    exploitability: bool = setting(False, "Adds it, exactly, in a small game of OpenSpiel.")


@dataclasses.dataclass(frozen=True)
class _ExportFlags(_PolicyFlags):
    """Which saved policy to export, and where to."""

    out: str | None = setting(None, "The file to write, as policy.onnx or policy.jax.")
    eval_mode: Literal["greedy"] | None = setting(
        None, "greedy, for a policy that would sample because its game has hidden information."
    )

    def load_one_team(self) -> Policy:
        policy = self.load()
        if self.team is None and len(policy.teams) > 1:
            raise UsageError(f"--team is needed, since the run trained {policy.teams}.")
        return self.load(team=policy.teams[0]) if self.team is None and policy.teams else policy


def evaluate(arguments: Sequence[str]) -> int:
    options = flags.read(_EvaluateFlags, arguments)
    if options.video:
        prefer_offscreen_rendering()
    # Environments may print, and standard output is for the result alone.
    with printing_to(sys.stderr):
        policy = options.load(against=options.against, num_simulations=options.num_simulations)
        exact = {EXPLOITABILITY: policy.exploitability()} if options.exploitability else {}
        result = policy.evaluate(options.episodes, options.seed, options.video)
    shown = {*vars(result), *(f"return/{agent}" for agent in result.agent_returns)}
    others = {name: value for name, value in result.metrics.items() if name not in shown} | exact
    if options.json:
        fields = {k: v for k, v in vars(result).items() if k not in ("steps", "metrics")}
        print(json.dumps(fields | others))
        return 0
    mean, deviation = figure(result.mean_return, 2), figure(result.std_return, 2)
    print(f"Return {mean} +- {deviation} over {result.episodes} episodes")
    if len(result.agent_returns) > 1:
        for agent, value in result.agent_returns.items():
            print(f"  {agent}: {figure(value, 2)}")
    for name, value in others.items():
        print(f"{name}: {figure(value, 4 if name in exact else 2)}")
    if options.video:
        print(f"Wrote {options.video}")
    return 0


def export(arguments: Sequence[str]) -> int:
    options = flags.read(_ExportFlags, arguments)
    if options.out is None:
        raise UsageError("--out is needed, for example --out=policy.onnx.")
    refuse_suffixes(options.out, _OTHER_FORMATS, "ONNX as policy.onnx, or JAX's own as policy.jax")
    is_onnx = Path(options.out).suffix.lower() == ".onnx"
    with replacing(options.out, "out") as path, printing_to(sys.stderr):
        policy = options.load_one_team()
        data, signature = export_onnx(policy) if is_onnx else (export_policy(policy), "")
        path.write_bytes(data)
    if is_onnx:
        print(f"Wrote {options.out}, which onnxruntime can run:\n{signature}")
    else:
        use = _USE.format(options.out, _NOISE if samples(policy) else "")
        print(f"Wrote {options.out}. With jax and flatbuffers installed:\n{use}")
        print(
            f"\nJAX reads it up to six months after {jax.__version__}. Keep the run, to export again."
        )
    if policy.searches:
        print("The file holds the network alone, without its search, and so plays less well.")
    if samples(policy):
        print("The file samples its actions, since the game has hidden information.")
    return 0


_NOISE = ", np.float32(np.random.random(policy.in_avals[-1].shape))"
_USE = """
  import jax.export, numpy as np
  from pathlib import Path

  policy = jax.export.deserialize(bytearray(Path({!r}).expanduser().read_bytes()))
  (_, start), _ = policy.in_tree.unflatten([np.zeros(a.shape, a.dtype) for a in policy.in_avals])
  state = start  # At the start of each episode.
  action, state = policy.call(observation, state{})"""
