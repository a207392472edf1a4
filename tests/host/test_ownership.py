import os
import tempfile
from pathlib import Path

import pytest

from mava_like.host.ownership import open_to_others


@pytest.fixture
def shared():
    """A folder that others can enter, which pytest's own is not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        (Path(folder) / "cache").mkdir(mode=0o700)
        yield Path(folder).resolve()


@pytest.mark.parametrize(("mode", "is_open"), [(0o755, False), (0o1777, False), (0o777, True)])
def test_a_parent_in_which_others_can_replace_the_folder(shared, mode, is_open):
    shared.chmod(mode)
    assert open_to_others(shared / "cache") == (shared if is_open else None)


def test_a_folder_that_others_can_write_to_unless_they_cannot_reach_it(shared):
    (shared / "cache").chmod(0o1777)
    assert open_to_others(shared / "cache") == shared / "cache"
    shared.chmod(0o700)
    assert open_to_others(shared / "cache") is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_no_code_is_loaded_from_a_cache_that_another_user_made(
    shared, start, tmp_path, monkeypatch
):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    (shared / "mava-like").mkdir()
    os.chown(shared / "mava-like", 65534, 65534)
    (tmp_path / "script.py").write_text(
        "import jax\n"
        "from mava_like.compute.compilation import compiled\n"
        "print(compiled(lambda x: 2 * x)(3.0), jax.config.jax_compilation_cache_dir)\n"
    )
    command = start(script=tmp_path / "script.py", env={"XDG_CACHE_HOME": str(shared)}).finish()
    assert command.out == "6.0 None\n"
    assert f"other users can write to {shared}/mava-like" in command.err
