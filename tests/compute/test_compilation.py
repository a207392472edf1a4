import sys

import pytest
from support import TOY_FLAGS


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The cache's place is that on Linux.")
def test_a_second_run_compiles_nothing(start, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    (tmp_path / "script.py").write_text(
        "import jax, mava_like\n"
        "jax.monitoring.register_event_listener(lambda event, **_: print(event))\n"
        "mava_like.run_script(mava_like.train, launcher='inline', max_steps=200)\n"
    )
    options = {"script": tmp_path / "script.py", "env": {"XDG_CACHE_HOME": str(tmp_path / "cache")}}
    first, second = (start(*TOY_FLAGS, f"--seed={n}", **options).finish().out for n in (0, 1))
    assert first.count("cache_misses") == second.count("cache_hits") >= 4
    assert "cache_misses" not in second


@pytest.mark.slow
def test_half_written_entries_are_replaced(start, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    (tmp_path / "script.py").write_text(
        "from mava_like.compute.compilation import compiled\n"
        "def double(x): return 2 * x\n"
        "def square(x): return x * x\n"
        "print(compiled(double)(3.0), compiled(square)(3.0))\n"
    )
    options = {"script": tmp_path / "script.py", "env": {"XDG_CACHE_HOME": str(tmp_path)}}
    start(**options).finish()
    entries = sorted(tmp_path.glob("mava-like/*/*-cache"))
    assert len(entries) == 2
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:50])
    next(tmp_path.glob("mava-like/*/jit_square-*-atime")).unlink()
    again = start(**options).finish()
    assert again.out == "6.0 9.0\n" and "compilation cache" not in again.err
    assert all(entry.stat().st_size > 50 for entry in entries)
