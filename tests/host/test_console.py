"""Users' text on the console."""

import subprocess

import pytest

from mava_like.errors import FatalError, NodeError, UsageError, listing
from mava_like.host.console import aligned, escape_controls, shell_word


def test_control_characters_are_spelled_out_and_other_text_is_left():
    assert escape_controls("a\x1b[2J\r\x07\x9b\u202e\udcff") == r"a\x1b[2J\r\x07\x9b\u202e\udcff"
    assert escape_controls(plain := "größe\u3000日本\tC:\\runs\n") == plain


@pytest.mark.parametrize("word", ["my run", "it's \x1b[31m \\n é\udcff\r"])
def test_a_word_of_a_shown_command_comes_back_from_the_shell(word):
    shown = escape_controls(f"printf %s {shell_word(word)}")
    assert subprocess.check_output(["bash", "-c", shown]).decode(errors="surrogateescape") == word


@pytest.mark.parametrize(
    "error", [UsageError("\x1b[2J"), FatalError("\x1b[2J"), NodeError("node", "\x1b[2J")]
)
def test_an_error_that_a_script_prints_is_text(error):
    assert str(error).endswith(r"\x1b[2J")


def test_a_table_has_names_on_the_left_and_numbers_on_the_right():
    assert aligned([("run", "steps"), ("a", "5")], left=1) == ["run  steps", "a        5"]


def test_a_listing_is_short_however_many_and_long_the_names_are():
    assert listing(["a", 2]) == "a, 2"
    assert listing(range(5000)).endswith("14, 15, (4,980 more), 4996, 4997, 4998, 4999")
    assert len(listing(["x" * 10_000] * 10_000)) < 1500
