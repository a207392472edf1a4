"""The manual's examples run."""

import re
import shlex
import shutil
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


def follow(page, folder):
    """Writes the files that a page shows, and returns its commands."""
    text = (ROOT / "docs" / page).read_text()
    for code, name in re.findall(r"```(?:py|tex)\n([#%] (\S+)\n.*?)```", text, re.DOTALL):
        (folder / name).write_text(code)
    commands = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    return list(map(shlex.split, commands.splitlines()))


@pytest.mark.slow
def test_a_method_goes_from_a_subclass_to_a_paper_that_compiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep, figure, table, latex = follow("method-paper.md", tmp_path)
    small = "--seeds=0", "--max_steps=600", "--eval_interval=300", "--batch_size=256"
    for program, *arguments in [*sweep, *small, "--eval_episodes=1"], figure, table:
        assert (program, _run_command(arguments)) == ("mava-like", 0)
    wanted = "SPO (ours)", "PPO", "Acrobot-v1", "CartPole-v1"
    assert all(name in (tmp_path / "table.tex").read_text().replace("{-}", "-") for name in wanted)
    if not shutil.which(latex[0]):
        pytest.skip("compiling the paper needs pdflatex")
    subprocess.run(latex, check=True, stdin=subprocess.DEVNULL)
    assert (tmp_path / "paper.pdf").stat().st_size > (tmp_path / "table.tex").stat().st_size


@pytest.mark.slow
def test_the_walkthrough_ends_with_a_file_that_opens_the_right_doors(
    tmp_path, monkeypatch, capsys, messages
):
    monkeypatch.chdir(tmp_path)
    *ours, (python, script) = follow("walkthrough.md", tmp_path)
    for program, *arguments in ours:
        assert (program, _run_command(arguments)) == ("mava-like", 0)
    assert not [record for record in messages.records if record.levelname == "WARNING"]
    assert float(re.search(r"info/won: (.*)", capsys.readouterr().out)[1]) > 0.95
    assert (python, subprocess.check_output([sys.executable, script])) == ("python", b"[0 1]\n")
