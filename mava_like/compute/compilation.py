"""How the framework compiles a system's functions: once, for all processes and later runs."""

import contextlib
import dataclasses
import functools
import hashlib
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import filelock
import jax

from mava_like.graph import runtime
from mava_like.host import machine, ownership
from mava_like.learning import tracing

_LOG = logging.getLogger(__name__)

T = TypeVar("T")
Use = Literal["once", "act", "update"]

_CACHE_BYTES = 2**28
_THRESHOLD = "jax_persistent_cache_min_compile_time_secs"
# A process that holds the lock longer than this is not waited for.
_LOCK_SECONDS = 60.0
_BFLOAT16_FEATURES = {"avx512_bf16", "amx_bf16", "bf16"}
_UNREADABLE = r"Error reading persistent compilation cache entry for '([^']*)'"


class compiled:
    """A function whose argument shapes never change. It is compiled at its first call.

    Args:
        use: On a CPU, `once` prefers a short compilation, and `act` a low cost for each call.
        passes_turn: Under `inline`, the other nodes have one turn during the compilation.
        options: For `jax.jit`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        use: Use = "update",
        passes_turn: bool = False,
        **options: Any,
    ) -> None:
        self._function, self._passes_turn = jax.jit(function, **options), passes_turn
        self._cpu_options = _cpu_options(use)
        self._executable: Any = None

    def prepare(self, *args: Any) -> Any:
        """Compiles now, for arguments like these, and returns JAX's executable."""
        device = node_devices()[0]
        on_cpu = device.platform == "cpu"
        with runtime.compiling():
            with tracing.targeting(is_cpu=on_cpu), jax.default_device(device):
                lowered = self._function.lower(*args)
            options = self._cpu_options if on_cpu else {}
            work = functools.partial(_compile_under_lock, lowered, options)
            run = functools.partial(runtime.current().run_abandonably, work, self._passes_turn)
            with caching_everything():
                self._executable = _replacing_damaged_entries(run)
        return self._executable

    def __call__(self, *args: Any) -> Any:
        if self._executable is None:
            self.prepare(*args)
        return self._executable(*args)


@dataclasses.dataclass(frozen=True)
class SharedCode:
    """Compiled functions by name. Mapped runs in one process share `made`, and so compile once."""

    width: int = 1  # The runs that one call of the compiled loop takes.
    row: int = 0  # This run's place among those.
    is_shared: bool = False  # Whether further runs may come.
    made: dict[str, Any] = dataclasses.field(default_factory=dict)

    def once(self, name: str, make: Callable[[], T]) -> T:
        if name not in self.made:
            self.made[name] = make()
        return self.made[name]

    def compiled(
        self, name: str, function: Callable[..., Any], use: Use = "update", **options: Any
    ) -> compiled:
        """The first run's `function` serves all, so whatever differs must be among its arguments."""
        return self.once(name, lambda: compiled(function, use, **options))

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedCode, ()  # Another process has nobody to share with.


def node_devices() -> list[Any]:
    """The devices that this node computes on. Under `inline`, JAX sees those of all nodes."""
    return jax.devices(None if runtime.current().may_use_gpu else "cpu")


def has_bfloat16() -> bool:
    """Whether this node's device has instructions for such products. If not, it says so."""
    device = node_devices()[0]
    if device.platform == "cpu":
        is_known = jax.__version_info__ >= (0, 11)  # Earlier versions do not use them.
        has_it = is_known and not _BFLOAT16_FEATURES.isdisjoint(
            machine.processor_features().split()
        )
    else:  # NVIDIA's have them from Ampere on. Other makers give no such number.
        has_it = not re.match(r"[1-7]\.", str(getattr(device, "compute_capability", "")))
    if not has_it:
        _LOG.warning(
            "--precision=bfloat16 would be no faster here, so the run uses float32. It needs a GPU "
            "with that type, or such a processor and JAX 0.11 or later."
        )
    return has_it


def to_device(nest: Any) -> Any:
    return jax.device_put(nest, node_devices()[0])


def _cpu_options(use: Use) -> dict[str, Any]:
    # Higher levels compile for much longer, and run no faster.
    options: dict[str, Any] = {"xla_backend_optimization_level": 0 if use == "once" else 1}
    options["xla_cpu_prefer_vector_width"] = 512  # Where the processor has it.
    if jax.__version_info__[:2] == (0, 10):
        # There, YNNPACK's products and sums make an update up to 30% slower.
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    elif jax.__version_info__ >= (
        0,
        11,
    ):  # Its products are faster there, and its sums still slower.
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    if use == "act" and jax.__version_info__ < (0, 7):
        # There, the older runtime is faster on one thread. One of its passes can abort the process.
        options["xla_cpu_use_thunk_runtime"] = False
        options["xla_disable_hlo_passes"] = "onednn-contraction-rewriter"
    chosen = os.environ.get("XLA_FLAGS", "")  # These options would override the user's own.
    return {name: value for name, value in options.items() if f"--{name}" not in chosen}


def _replacing_damaged_entries(work: Callable[[], Any]) -> Any:
    """JAX never writes an entry twice, so one that a kill or a full disk cut short would stay so."""
    if folder := _cache_folder():
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", _UNREADABLE, UserWarning)
                return work()
        except UserWarning as warning:
            if not (match := re.match(_UNREADABLE, str(warning))):
                raise
            # JAX names only the function, so its entries for other shapes go too.
            _remove_entries(folder, folder.glob(f"{match[1]}-*-cache"))
    return work()


def _remove_entries(folder: Path, entries: Iterable[Path]) -> None:
    """Takes `entries` under the lock that JAX writes under, so none of them is being written."""
    with (
        contextlib.suppress(OSError, NotImplementedError),
        filelock.FileLock(folder / ".lockfile", 10),
    ):
        for entry in list(entries):
            entry.unlink(missing_ok=True)
            _access_time(entry).unlink(missing_ok=True)


def _access_time(entry: Path) -> Path:
    return entry.with_name(entry.name.removesuffix("cache") + "atime")


def _compile_under_lock(lowered: Any, options: dict[str, Any]) -> Any:
    """Of the processes that need the same code, one compiles it and the others find it cached."""
    with contextlib.ExitStack() as stack:
        if folder := _cache_folder():
            # Three digits keep the lock files few. Two programs that share one only take turns.
            name = hashlib.sha256(lowered.as_text().encode()).hexdigest()[:3]
            with contextlib.suppress(OSError, NotImplementedError):  # A timeout is an OSError too.
                stack.enter_context(filelock.FileLock(folder / "locks" / name, _LOCK_SECONDS))
        return lowered.compile(options)


@contextlib.contextmanager
def caching_everything() -> Iterator[None]:
    """Keeps what is compiled meanwhile, however quickly. Outside, the user's own threshold holds.

    Importing and making an environment in JAX compiles hundreds of single operations.
    """
    before = getattr(jax.config, _THRESHOLD)
    jax.config.update(_THRESHOLD, 0 if _cache_folder() else before)
    try:
        yield
    finally:
        jax.config.update(_THRESHOLD, before)


@functools.cache
def _cache_folder() -> Path | None:
    config: Any = jax.config
    folder = _turn_cache_on()
    if folder and config.jax_compilation_cache_max_size != -1:
        # A cache of limited size writes this second file last. While one entry lacks it, older
        # versions of JAX fail to add any other.
        entries = folder.glob("*-cache")
        _remove_entries(folder, (entry for entry in entries if not _access_time(entry).exists()))
    return folder


def _turn_cache_on() -> Path | None:
    """Turns JAX's cache on, unless the user has set it up or turned it off."""
    config: Any = jax.config
    if not config.jax_enable_compilation_cache:
        return None
    if chosen := config.jax_compilation_cache_dir:
        return None if "://" in chosen else Path(chosen)
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        # Machines may share a home folder, and code for one processor can crash another.
        folder = (home / "mava-like" / machine.processor_id()).resolve()
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        exposed = hasattr(os, "geteuid") and ownership.open_to_others(folder)
    except (OSError, RuntimeError):
        return None
    if exposed:  # An entry is machine code, which this process would run.
        _LOG.warning(
            "Compiled code is not kept, because other users can write to %s. "
            "Set XDG_CACHE_HOME to a folder of your own.",
            exposed,
        )
        return None
    if not os.access(folder, os.W_OK):
        return None
    config.update("jax_compilation_cache_dir", str(folder))
    config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    return folder
