"""Runs a system's updates: compiled, several to a call, with each batch split over devices."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mava_like.batch import Array, Batch, Nest
from mava_like.compute.acting import as_floats, unpacked
from mava_like.compute.compilation import SharedCode, compiled, node_devices
from mava_like.compute.context import advanced, as_mapped, at_step, unpack_context
from mava_like.compute.device_ops import DeviceOps
from mava_like.compute.device_tables import like_device_table, with_demonstrations
from mava_like.errors import FatalError, UsageError
from mava_like.host import gpus
from mava_like.learning import tracing
from mava_like.replay.row_table import RowTable
from mava_like.replay.table import TABLE_KINDS, TableKind
from mava_like.rollout.query import FIRST_LEARNER, LONE, pack_context
from mava_like.rollout.spec import LearnerSpec
from mava_like.system import Context, Count, DataSpec, System, as_version

_DEMONSTRATION_KEY = np.array([2**30, 0], np.uint32)


class Learner:
    """Holds a system's state on the trainer's devices, and updates it."""

    def __init__(
        self, system: System, seed: int, num_devices: int = 1, in_bfloat16: bool = False
    ) -> None:
        self.system, self.seed = system, np.uint32(seed)
        devices = node_devices()
        if len(devices) < num_devices:
            raise FatalError(f"--trainer_devices={num_devices}, but JAX sees only {devices}.")
        mesh = Mesh(np.array(devices[:num_devices]), ("batch",))
        self.everywhere = NamedSharding(mesh, PartitionSpec())
        self.split = NamedSharding(mesh, PartitionSpec(None, "batch"))
        self._target = {"mesh": mesh if num_devices > 1 else None, "in_bfloat16": in_bfloat16}
        self._update = compiled(self.run_updates)
        self.state: Nest = None
        self.demonstrations: RowTable | None = None

    def mix_in(self, spec: LearnerSpec, table: RowTable, code: SharedCode, name: str) -> None:
        """From now on, the sequences that each batch lacks are drawn from this NumPy table."""
        assert spec.demonstrations
        empty = functools.partial(spec.table_for, spec.demonstrations, DeviceOps())
        like = code.once(f"demonstrations/{name}/shapes", lambda: jax.eval_shape(empty))
        self._spec = spec
        self.demonstrations = jax.device_put(like_device_table(table, like), self.everywhere)

    def initialize(
        self,
        saved: Mapping[str, np.ndarray] | None = None,
        warm_start: Mapping[str, np.ndarray] | None = None,
        code: SharedCode | None = None,
        context: np.ndarray | None = None,
        name: str = LONE,
    ) -> None:
        """Starts from arrays that `named_arrays` gave, or else from fresh state with some replaced.

        A mapped run gives the code that it shares, its packed context, and the learner's name.
        """
        key, code = np.array([self.seed, 0], np.uint32), code or SharedCode()
        if saved is None:
            state = code.compiled(f"init/{name}", self._init, "once")(key, context)
            state = from_named_arrays(state, {**named_arrays(state), **(warm_start or {})})
        else:
            shapes = code.once(f"shapes/{name}", lambda: jax.eval_shape(self.system.init, key))
            state = from_named_arrays(shapes, saved)
        # By way of NumPy, which drops weak types. With them, the update would compile twice.
        self.state = jax.device_put(jax.device_get(state), self.everywhere)

    def _init(self, key: Array, context: Array) -> Nest:
        return as_mapped(self.system, context).init(key)

    def stage(self, batches: Batch) -> Batch:
        """Moves `[updates_per_call, B, ...]` batches to the devices."""
        return jax.device_put(batches, self.split)

    def prepare(self, batches: Batch) -> None:
        """Compiles the update for staged batches like these."""
        self._update.prepare(self.state, batches, self.seed, pack_context({}), self.demonstrations)

    def update(
        self, batches: Batch, counts: Mapping[str, float]
    ) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        """Returns each update's metrics and priorities. After NaN, the state stays as it was."""
        arguments = self.state, batches, self.seed, pack_context(counts), self.demonstrations
        state, outputs = self._update(*arguments)
        metrics, priorities = jax.device_get(outputs)
        require_finite(metrics, "The update's")
        self.state = state
        return metrics, priorities

    def policy(self) -> Nest:
        # All arrays are asked for at once. One by one, each would wait for the GPU anew.
        return jax.device_get(self.system.policy(self.state))

    def run_updates(
        self,
        state: Nest,
        batches: Batch,
        seed: Array,
        packed: Array,
        demonstrations: Any,
        learner: int = 0,
    ) -> Any:
        """The pure function of `update`: returns the state, and each update's metrics and priorities."""

        def update(state: Nest, inputs: tuple[Batch, Array]) -> Any:
            batch, offset = inputs
            now = advanced(packed, FIRST_LEARNER + learner, offset)
            context, key = unpack_context(now, False, learner), update_key(seed, now, learner)
            spec = self.system.spec
            shared = unpacked(batch.state, spec.state_images)
            batch = batch._replace(observation=as_floats(spec, batch.observation), state=shared)
            batch, about_lag = _without_stale_steps(batch, context, self.system.data.max_policy_lag)
            system, in_force = at_step(self.system, now)
            data, now_data = self.system.data, system.data
            if TABLE_KINDS[data.kind].prioritized:
                batch = batch._replace(weight=batch.weight**now_data.importance_exponent)
            with tracing.targeting(**self._target):
                answer = system.update(state, batch, key, context)
            state, metrics, priorities = _checked(answer, state, data)
            # Replay raises priorities to a fixed exponent, so a scheduled one is made up for here.
            if priorities is not None and isinstance(now_data.priority_exponent, jax.Array):
                priorities = priorities ** (now_data.priority_exponent / data.priority_exponent)
            if priorities is not None and demonstrations is not None:
                priorities = priorities.ravel()[:replayed]
            return state, (metrics | about_lag | in_force, priorities)

        replayed = batches.weight.shape[1]
        if demonstrations is not None:
            key = update_key(seed, packed, learner) + _DEMONSTRATION_KEY
            batches = with_demonstrations(self._spec, batches, demonstrations, key)
        inputs = batches, jnp.arange(self.system.data.updates_per_call, dtype=jnp.uint32)
        if self.system.data.updates_per_call > 1:
            state, outputs = jax.lax.scan(update, state, inputs)
        else:  # A loop of one turn would only lengthen the compilation.
            state, outputs = update(state, jax.tree.map(lambda x: x[0], inputs))
            outputs = jax.tree.map(lambda x: jnp.asarray(x)[None], outputs)
        return jax.lax.with_sharding_constraint(state, self.everywhere), outputs


def update_key(seed: Array, packed: Array, learner: int) -> Array:
    """The second word counts updates, and carries into the first so that no key comes twice."""
    high, low = Count(*packed[FIRST_LEARNER + learner]).plus(jnp.uint32(1))
    return jnp.stack([seed + high, low])


def importance_weights(probabilities: Array) -> Array:
    """From the `[updates_per_call, B]` odds of the draws. The update raises them to its exponent."""
    weight = probabilities**-1.0
    return (weight / weight.max(axis=1, keepdims=True)).astype(np.float32)


def policy_lag(batch: Batch, kind: TableKind, version: Any, xp: Any = np) -> Array:
    """How much older than `version` the weights that made a batch are: on average, or else at least.

    Replay is old on purpose, so there only the newest data shows whether weights arrive.
    """
    version = as_version(version) if xp is np else version
    lags = xp.where(batch.valid, version - batch.version, 0).astype(float)
    count = batch.valid.sum()
    if kind.on_policy:
        return lags.sum() / xp.maximum(count, 1)
    return xp.where(count > 0, xp.where(batch.valid, lags, np.inf).min(), 0)


def _checked(answer: Any, state: Nest, data: DataSpec) -> tuple[Nest, dict[str, Array], Any]:
    """Runs while the update is traced, so it costs a run nothing."""
    if not isinstance(answer, tuple | list) or len(answer) != 3 or not isinstance(answer[1], dict):
        raise FatalError(
            "update() must return the state, a dict of metrics, and priorities or None."
        )
    new_state, metrics, priorities = answer
    before, after = (
        {name: f"{jnp.result_type(x)}{list(np.shape(x))}" for name, x in named_arrays(each).items()}
        for each in (state, new_state)
    )
    for name in sorted({*before, *after}):
        if (was := before.get(name, "nothing")) != (now := after.get(name, "nothing")):
            raise FatalError(f"update() turned the state's '{name}' from {was} into {now}.")
    for name, value in metrics.items():
        if np.size(value) != 1:
            raise FatalError(f"update()'s metric '{name}' is {np.shape(value)}, not one number.")
    sequences, prioritized = data.batch_size, TABLE_KINDS[data.kind].prioritized
    if prioritized and priorities is not None and np.size(priorities) != sequences:
        raise FatalError(
            f"update() gave priorities of {np.shape(priorities)} for {sequences} sequences."
        )
    return new_state, metrics, priorities


def _without_stale_steps(batch: Batch, context: Context, max_lag: int) -> tuple[Batch, Nest]:
    if not max_lag:
        return batch, {}
    stale = batch.valid & (context.version - batch.version > max_lag)
    acted = {name: acted & ~stale[..., None] for name, acted in batch.acted.items()}
    return batch._replace(acted=acted), {"stale_fraction": jnp.mean(stale)}


def provide_devices(num_devices: int, kind: str) -> None:
    """For a trainer in this process: simulates CPU devices if JAX has not started yet."""
    if num_devices > 1:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", num_devices)
    devices = jax.devices("cpu" if kind == "cpu" else None)
    if kind == "gpu" and devices[0].platform == "cpu":
        raise UsageError(
            f"--trainer_device=gpu, but JAX finds no GPU. {gpus.missing_cuda()}".strip()
        )
    if len(devices) < num_devices:
        raise UsageError(f"--trainer_devices={num_devices}, but JAX has only {devices}.")


def require_finite(arrays: Mapping[str, np.ndarray], owner: str) -> None:
    broken = [name for name, array in arrays.items() if not np.isfinite(array).all()]
    if broken:
        raise FatalError(f"{owner} {', '.join(broken[:8])} became NaN or infinite.")


def named_arrays(nest: Nest) -> dict[str, Any]:
    """Flattens a nest to leaves named by their paths. Checkpoints depend on these names."""
    leaves, _ = jax.tree_util.tree_flatten_with_path(nest)
    named = {"/".join(map(_path_part, path)): leaf for path, leaf in leaves}
    if len(named) != len(leaves):
        raise FatalError("Two arrays of the system's state have the same path.")
    return named


def from_named_arrays(
    template: Nest, arrays: Mapping[str, np.ndarray], is_stacked: bool = False
) -> Nest:
    """Undoes `named_arrays`, given a nest of the same shapes. Stacked arrays have one more axis."""
    wanted = named_arrays(template)
    require_fit(wanted, {name: x[0] for name, x in arrays.items()} if is_stacked else arrays)
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])


def require_fit(wanted: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    # An array that both have says more, since it has two shapes to show.
    for name in [*sorted(wanted.keys() & arrays), *sorted(wanted.keys() ^ arrays)]:
        need, have = (str(d[name].shape) if name in d else "nothing" for d in (wanted, arrays))
        if need != have:
            raise UsageError(
                f"For '{name}' the checkpoint has {have}, but the system needs {need}."
            )


def _path_part(entry: Any) -> str:
    return str(
        next(getattr(entry, kind) for kind in ("key", "name", "idx") if hasattr(entry, kind))
    )
