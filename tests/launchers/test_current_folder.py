"""No process of a run imports from the current folder, unless a flag names a module there."""

import pytest
from support import TOYS, status

STRAYS = "random", "signal", "json", "numpy", "psutil", "cloudpickle", "mava_like"


def clutter(folder):
    """Returns a script that, like the `mava-like` command, lies outside the current folder."""
    for name in STRAYS:
        (folder / f"{name}.py").write_text(
            f"open('{folder}/imported', 'a').write('{name} ')\n1 / 0\n"
        )
    (folder / "bin").mkdir()
    return folder / "bin" / "command.py"


@pytest.mark.slow
def test_a_sweep_ignores_stray_modules_and_finds_the_named_one(start, tmp_path):
    script = clutter(tmp_path)
    script.write_text("from mava_like.cli.main import main\nmain()\n")
    (tmp_path / "my_module.py").write_text(
        f"import runpy\nclass Env(runpy.run_path('{TOYS}')['Clock']): pass\n"
    )
    flags = f"--system={TOYS}:Ticker", "--env=my_module:Env", "--max_steps=100", "--seeds=1"
    start("sweep", *flags, "--launcher=inline", "--study_dir=study", script=script).finish()
    (run,) = (tmp_path / "study").glob("*/status.json")
    assert status(run.parent)["state"] == "finished"
    assert not (tmp_path / "imported").exists()


def test_nodes_ignore_stray_modules_and_find_the_named_one(process_launcher, start, tmp_path):
    script = clutter(tmp_path)
    script.write_text(
        "import sys, mava_like\n"
        "from mava_like.host import references\n"
        "program = mava_like.Program()\n"
        "program.add('node', references.load('my_module:Node', 'env'))\n"
        "print(mava_like.launch(program, sys.argv[1]).results['node'])\n"
    )
    (tmp_path / "my_module.py").write_text(
        "import importlib.util, mava_like\n"
        "class Node:\n"
        "    def step(self): return mava_like.DONE\n"
        "    def close(self): return importlib.util.find_spec('wave').origin\n"
    )
    (tmp_path / "wave.py").touch()  # A module of Python's that no process has imported yet.
    origin = start(process_launcher, script=script).finish().out.strip()
    assert origin.endswith("wave.py") and origin != str(tmp_path / "wave.py")
    assert not (tmp_path / "imported").exists()
