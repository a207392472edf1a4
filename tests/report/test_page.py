import html.parser
import json
import shutil

import numpy as np
import pytest
from support import FIXTURES, records, toy_experiment

import mava_like
from mava_like import UsageError
from mava_like.cli.reporting import report
from mava_like.report.curves import band

HOSTILE = """</title><script>alert(1)</script><img src=x onerror='"&$x^{'>"""


def test_a_band_covers_the_steps_that_all_seeds_have():
    early, late = np.array([[0, 2, 4], [0, 2, 4]]), np.array([[1, 5], [3, 7]])
    np.testing.assert_array_equal(band([early, late]), [[1, 2, 4], [2, 3, 5], [1, 2, 4], [3, 4, 6]])
    assert band([early, late + 10]) is None


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def test_the_report_groups_seeds_is_offline_and_keeps_text_as_text(tmp_path):
    runs = tmp_path / "runs"
    for name, seed, width in [("a", 0, 1), ("b", 1, 1), ("<b>c", 0, 2)]:
        settings = {"seed": seed, "system_config": {"width": width}, "executor_log_interval": 100}
        mava_like.train(toy_experiment(runs / name, max_steps=400, **settings))
    config = json.loads((runs / "<b>c" / "config.json").read_text())
    (runs / "<b>c" / "config.json").write_text(
        json.dumps(config | {"env_kwargs": {"x": 1}, HOSTILE: HOSTILE})
    )
    with (runs / "a" / "metrics.jsonl").open("a") as file:
        print(
            json.dumps(records(runs / "a", "trainer")[-1] | {HOSTILE: 1, "loss": None}), file=file
        )

    assert report([str(runs), f"--out={tmp_path}/page.html"]) == 0
    page = Page(tmp_path / "page.html")
    assert not {"script", "img", "b", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert page.text.count(HOSTILE) >= 3 and "<b>c" in page.text
    for expected in (
        "width=1",
        "(2 runs)",
        "(1 run)",
        "against time",
        "Steps a second",
        "Policy lag",
    ):
        assert expected in page.text
    differing = page.text.partition("Settings that differ")[2].partition("Settings in common")[0]
    assert "width" in differing and "seed" not in differing
    assert page.tags.count("line") > 10  # The graph's arrows.


def test_the_report_opens_released_runs_and_one_that_never_began(tmp_path):
    (tmp_path / "empty").mkdir()
    shutil.copy(FIXTURES / "format_1" / "ppo" / "config.json", tmp_path / "empty")
    report(
        [str(FIXTURES / "format_1" / "ppo"), str(tmp_path / "empty"), f"--out={tmp_path}/page.html"]
    )
    assert "Evaluation return against steps" in Page(tmp_path / "page.html").text
    with pytest.raises(UsageError, match="no run folder"):
        report([str(tmp_path / "missing")])
