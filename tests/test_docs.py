"""The manual's examples run."""

import re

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
