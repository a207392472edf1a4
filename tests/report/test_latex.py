"""`report --out=table.tex`, and `--labels` in every format."""

import json
import shutil
import string
import subprocess
import unicodedata

import pytest
from made_up_runs import HOSTILE, write_group
from test_writing import TOURNAMENT, ranking, svg_text

import mava_like
from mava_like import UsageError
from mava_like.cli.reporting import report
from mava_like.report import latex_text
from mava_like.report.comparison import compare

DOCUMENT = r"""\documentclass{article}
\usepackage[paperwidth=400cm,paperheight=90cm]{geometry}\usepackage{booktabs}%s
\begin{document}\input{table}\end{document}
"""


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


def table(source, **options):
    return mava_like.report(source, source.parent / "table.tex", **options).read_text()


def rows(source, **options):
    lines = table(source, **options).splitlines()
    return [line.removesuffix(r" \\").split(" & ") for line in lines if " & " in line]


def typeset(folder, preamble=""):
    """Compiles the folder's table.tex, and returns the text of the PDF."""
    if not shutil.which("pdflatex") or not shutil.which("pdftotext"):
        pytest.skip("this needs pdflatex and pdftotext on the PATH")
    (folder / "paper.tex").write_text(DOCUMENT % preamble)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    ran = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    assert ran.returncode == 0, ran.stdout
    assert "Missing character" not in (folder / "paper.log").read_text(errors="replace")
    shown = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder)
    return unicodedata.normalize("NFKC", shown.decode())


def test_a_cell_has_the_iqm_with_its_interval_or_range_and_only_a_winner_is_bold(runs):
    write_group(runs, range(20, 30), env="A")
    write_group(runs, range(10), env="A", system="sac")
    write_group(runs, [-1500, 2, 3], env="B")
    write_group(runs, [1e-5], env="B", system="sac")
    write_group(runs, [9], env="B", system="vdn", state="failed")
    best = next(row for row in ranking(runs) if row["task"] == "A")
    low, high = (latex_text.number(float(best[end])) for end in ("iqm_low", "iqm_high"))
    header, ppo, sac, vdn = rows(runs)
    assert header == ["{Method}", "A", "B", "Normalised"]
    assert ppo[1] == rf"{{\boldmath$24.5$}} {{\scriptsize[{low}, {high}]}}"
    assert ppo[2] == r"$-498.3$ {\scriptsize($-1{,}500$ to $3$)}"
    assert sac[2] == r"$1 \times 10^{-5}$" and vdn == ["{vdn}", "--", "--", "--"]
    assert table(runs).count("boldmath") == 1
    shown = typeset(runs.parent)
    assert "IQM of 1 to 10 runs" in shown and "left out: 1" in shown and "95% interval" in shown


def test_lower_may_be_better_and_many_tasks_are_rows(runs):
    for env in "ABC":
        write_group(runs, range(5), env=env)
        write_group(runs, range(9, 14), env=env, system="sac")
    header, *body = rows(runs, metric="-mean_return")
    assert header == ["{Task}", "ppo", "sac"] and len(body) == 4
    assert all("bold" in ppo and "bold" not in sac for _, ppo, sac in body)


@pytest.mark.parametrize("preamble", ["", r"\usepackage[T1]{fontenc}"], ids=["OT1", "T1"])
def test_names_stay_text_whatever_they_hold(preamble, runs):
    kept = [r"\input{secret}", "[3pt] 50% & #1", "*a--b <c|d>", r"\end{tabular}\\", "Q(λ) ± Gödel"]
    others = [HOSTILE, string.punctuation, "日本\n\x00\udce9", "".join(map(chr, range(160, 400)))]
    others.append("".join(latex_text._SPELLINGS))
    for name in kept + others:
        write_group(runs, [1, 2], system=name, env="^^5cunknown")
    table(runs)
    shown = typeset(runs.parent, preamble).replace(" ", "")
    assert r"[U+65E5][U+672C]\n\x00\udce9" in shown and "5cunknown" in shown
    assert [name for name in kept if name.replace(" ", "") not in shown] == []


def test_a_tournament_is_a_table_too(tmp_path):
    (path := tmp_path / "games.json").write_text(json.dumps(TOURNAMENT))
    header, best, *_ = rows(path, labels={HOSTILE: "mine/2"})
    assert header == ["{Player}", "Rating", "=best", "mine/2", "random"]
    assert best == ["{=best}", "$250$", "$50$", "$75$", "$100$"]
    assert "Win rate (%)" in typeset(tmp_path)
    path.write_text(json.dumps({"players": ["r/a", "r/b"], "mean_return": [[1, 0], [0.5, 7]]}))
    assert rows(path, labels={"a": "A", "r/b": "B"})[1:] == [
        ["{B}", "$7$", "$0.5$"],
        ["{A}", "$0$", "$1$"],
    ]
    assert [row["player"] for row in ranking(path, labels={"a": "A"})] == ["r/b", "A"]
    with pytest.raises(UsageError, match="would both be 'b'"):
        table(path, labels={"a": "b"})


def test_labels_name_methods_and_tasks_in_every_format(runs, tmp_path, messages):
    write_group(runs, [5, 6], system=f"{tmp_path}/code/mine.py:Mine")
    for rate in 1, 2:
        write_group(runs, [rate], system_config={"rate": rate})
    labels = {"code/mine.py:Mine": "Ours", "ppo": "PPO", "ppo, rate=1": "Slow", "Task": "Maze"}
    names = ["Ours", "PPO, rate=2", "Slow"]
    assert [(row["method"], row["task"]) for row in ranking(runs, labels=labels)] == [
        (name, "Maze") for name in names
    ]
    assert report([str(runs), f"--out={tmp_path}/a.html", f"--labels={json.dumps(labels)}"]) == 0
    page = (tmp_path / "a.html").read_text().partition("<h2>Runs")[0].rpartition("<h1>")[2]
    for text in page, svg_text(runs, labels=labels), table(runs, labels=labels):
        assert all(name in text for name in [*names, "Maze"]) and "mine.py" not in text
    assert "On Maze, there is no clear winner: Ours ends with" in messages.text


def test_one_label_joins_a_method_that_was_tuned_for_each_task(runs):
    for env, system in ("A", "small"), ("B", "large"):
        write_group(runs, [2], env=env, system=system)
        write_group(runs, [1], env=env)
    compared = compare([runs], labels={"small": "Ours", "large": "Ours"})
    assert [each.method for each in compared.overall] == ["Ours", "ppo"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ('{"pp": "PPO"}', """called 'pp'. Did you mean ppo.*"ppo", "sac", "Task", "Other\""""),
        ('{"ppo": "sac"}', "'ppo' and 'sac' would both be 'sac'"),
        ('{"Task": "A", "Other": "A"}', "would both be 'A'"),
        ('{"ppo": 3}', "from a name to a text"),
        ('{"ppo": ""}', "from a name to a text"),
        ("[1]", "--labels takes a JSON object"),
    ],
)
def test_a_mistake_in_the_labels_is_refused(labels, message, runs, tmp_path):
    for settings in {}, {"system": "sac"}, {"env": "Other"}:
        write_group(runs, [1], **settings)
    with pytest.raises(UsageError, match=message):
        report([str(runs), f"--out={tmp_path}/table.tex", f"--labels={labels}"])
    assert not (tmp_path / "table.tex").exists()
