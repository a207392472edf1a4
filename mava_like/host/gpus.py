"""This machine's GPUs, seen without starting JAX, which would take their memory."""

import importlib.metadata
import importlib.util
import logging
import os
import pkgutil
import shutil
import subprocess

_LOG = logging.getLogger(__name__)


def has_driver() -> bool:
    return bool(shutil.which("nvidia-smi") or shutil.which("rocm-smi"))


def missing_cuda() -> str:
    """Returns what to install if there is an NVIDIA GPU that JAX cannot use, or nothing."""
    is_unwanted = os.environ.get("JAX_PLATFORMS") == "cpu"
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_unwanted or is_hidden or not _has_nvidia_gpu_unknown_to_jax():
        return ""
    return (
        "This machine has an NVIDIA GPU, but its JAX has no CUDA and can use only the CPU. "
        f"Get it with: pip install 'jax[cuda12]=={importlib.metadata.version('jax')}'"
    )


def warn_of_missing_cuda() -> None:
    if advice := missing_cuda():
        _LOG.warning("%s", advice)


def _has_nvidia_gpu_unknown_to_jax() -> bool:
    if not shutil.which("nvidia-smi") or any("cuda" in name for name in _jax_plugins()):
        return False
    try:  # A cluster's machines often share one image, with the driver, whether they have a GPU or not.
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    return b"No devices" not in listing.stdout


def _jax_plugins() -> list[str]:
    """Looks in the two places where JAX does."""
    package = importlib.util.find_spec("jax_plugins")
    modules = pkgutil.iter_modules(package.submodule_search_locations or []) if package else []
    entry_points = importlib.metadata.entry_points(group="jax_plugins")
    return [module.name for module in modules] + [entry.value for entry in entry_points]
