"""The manual's examples run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

EXAMPLES = {
    f"{page.stem}-{index}": code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, start, tmp_path):
    (tmp_path / "example.py").write_text(EXAMPLES[name])
    assert "Warning" not in start(script=tmp_path / "example.py").finish().err


def test_the_walkthrough_ends_with_a_file_that_opens_the_right_doors(tmp_path):
    page = (ROOT / "docs" / "walkthrough.md").read_text()
    for code, name in re.findall(r"```py\n(# (\S+)\n.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(code)
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    ran = subprocess.run(
        ["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert ran.returncode == 0 and "Warning" not in ran.stderr, ran.stderr
    assert float(re.search(r"info/won: (.*)", ran.stdout)[1]) > 0.95
    assert ran.stdout.endswith("[0 1]\n")
