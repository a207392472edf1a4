"""Environment variables of a node."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from mava_like.graph.program import NodeOptions

# Set where a node's output goes to a file, which then gets its log messages too.
LOGS_TO_FILE = "MAVA_LIKE_LOGS_TO_FILE"

# Users set up these libraries in the shell that they launch from.
_TRAVELLING = "WANDB_", "MUJOCO_", "PYOPENGL_", "SDL_", "ALE_", "JAX_", "XLA_", "TF_"
# These name a device or a process of the launcher's machine.
_STAYING = "WANDB_SERVICE", "MUJOCO_EGL_DEVICE_ID", "JAX_PLATFORMS", "JAX_PLATFORM_NAME"


def travelling_variables() -> dict[str, str]:
    """Returns the launcher's variables for a process that does not inherit them, as on a cluster."""
    return {k: v for k, v in os.environ.items() if k.startswith(_TRAVELLING) and k not in _STAYING}


def process_environment(options: NodeOptions, has_gpu: bool) -> dict[str, str]:
    """Returns the environment variables of a node's process."""
    env = {"PYTHONUNBUFFERED": "1", "TF_CPP_MIN_LOG_LEVEL": "2", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if options.device == "cpu":
        env["CUDA_VISIBLE_DEVICES"] = ""
    if options.device == "cpu" or not has_gpu:
        env["JAX_PLATFORMS"] = "cpu"
    elif options.gpu_share < 1:  # Or the first to start would take most of the GPU's memory.
        env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if options.num_devices > 1:
        env["JAX_NUM_CPU_DEVICES"] = str(options.num_devices)
    # On one thread, handing a call to another only costs time.
    if options.threads == 1 and options.num_devices == 1:
        env["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = "false"
    if options.threads:
        # PJRT_NPROC sizes the thread pools of JAX's CPU client.
        names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC"
        env |= dict.fromkeys(names, str(options.threads))
    return env | dict(options.env)


@contextlib.contextmanager
def with_variables(values: Mapping[str, str]) -> Iterator[None]:
    """Sets variables in this process for a while."""
    before = {key: os.environ.get(key) for key in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                os.environ.pop(key, None)
            else:
                os.environ[key] = value
