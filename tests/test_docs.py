"""The manual's examples run."""

import re
import shlex
import subprocess
import sys

import pytest
from support import ROOT

from mava_like.cli.main import _run_command

EXAMPLES = {
    f"{page.stem}-{index}": code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, start, tmp_path):
    (tmp_path / "example.py").write_text(EXAMPLES[name])
    assert "Warning" not in start(script=tmp_path / "example.py").finish().err


def test_the_walkthrough_ends_with_a_file_that_opens_the_right_doors(
    tmp_path, monkeypatch, capsys, messages
):
    page = (ROOT / "docs" / "walkthrough.md").read_text()
    for code, name in re.findall(r"```py\n(# (\S+)\n.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(code)
    monkeypatch.chdir(tmp_path)
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "")
    *ours, (python, script) = map(shlex.split, commands.splitlines())
    for program, *arguments in ours:
        assert (program, _run_command(arguments)) == ("mava-like", 0)
    assert not [record for record in messages.records if record.levelname == "WARNING"]
    assert float(re.search(r"info/won: (.*)", capsys.readouterr().out)[1]) > 0.95
    assert (python, subprocess.check_output([sys.executable, script])) == ("python", b"[0 1]\n")
