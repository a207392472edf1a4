import logging
import os
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from mava_like.host.interpreter import collect_less_often
from mava_like.launchers import choose_launcher, is_installed

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# The tests' networks are tiny, so they take far longer to compile than to run.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1",
)
collect_less_often()
# Many tests compile the same functions, each in new processes.
_CACHE = Path(tempfile.gettempdir()) / f"mava-like-test-cache-{os.getuid()}"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_CACHE))

# Set here as well, since JAX has read its environment by now.
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
jax.config.update("jax_num_cpu_devices", 2)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def _if_installed(launcher):
    if not is_installed(launcher):
        pytest.skip(f"{launcher} is not installed for this Python")
    return launcher


def _slow(launcher):
    """Each node's process takes seconds to start."""
    return pytest.param(launcher, marks=pytest.mark.slow)


@pytest.fixture(params=["inline", _slow("launchpad"), _slow("ray")])
def launcher(request):
    return _if_installed(request.param)


@pytest.fixture(params=[_slow("launchpad"), _slow("ray")])
def process_launcher(request):
    return _if_installed(request.param)


@pytest.fixture
def default_launcher():
    """For what the launchers share, such as the supervisor, where it takes processes to show."""
    return choose_launcher("auto")


@pytest.fixture(params=["inline", _slow("auto")])
def inline_or_default_launcher(request):
    """For what depends on whether nodes have processes, but not on what carries their calls."""
    return choose_launcher(request.param)


@pytest.fixture(params=["array", "reverb"], scope="session")
def store(request):
    from mava_like.replay.service import array_store, reverb_store

    return array_store if request.param == "array" else _if_installed("launchpad") and reverb_store


@pytest.fixture
def optimised(monkeypatch):
    """For a test that learns for long enough to gain from the package's own compiler options."""
    monkeypatch.delenv("XLA_FLAGS")


@pytest.fixture
def messages(caplog):
    """The package's log, which does not reach the root logger."""
    logger = logging.getLogger("mava_like")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)


@pytest.fixture
def start(tmp_path):
    """Starts commands, and ends what a failing test leaves running."""
    from support import Command

    commands = []

    def start(*arguments, **options):
        commands.append(Command(tmp_path, *arguments, **options))
        return commands[-1]

    yield start
    for command in commands:
        command.end()
