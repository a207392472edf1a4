import subprocess
import sys
import threading

import pytest

import mava_like
from mava_like import CallError, Counter, Program, UsageError
from mava_like.graph import render


def test_handles_are_edges_wherever_they_are_in_the_arguments():
    program = Program()
    first, second, third = (program.add(name, Counter) for name in "abc")
    program.add("user", dict, [{"deep": first}], late=lambda: second.get_counts())
    program.add("closure", lambda: third)
    assert program.check() == {"a": [], "b": [], "c": [], "user": ["a", "b"], "closure": ["c"]}


def test_nothing_is_constructed_before_launch():
    program = Program()
    program.add("bomb", lambda: 1 / 0)
    assert "bomb" in render.as_table(program)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: p.add("counter", Counter), "already has a node named 'counter'"),
        (lambda p: p.add("../up", Counter), "no node name"),
        (lambda p: p.add("made", Counter()), "Pass the class"),
        (lambda p: p.add("n", dict, x=Program().add("counter", Counter)), "'x' .* another program"),
        (lambda p: p.add("n", dict, 1, threading.Lock()), "'n': argument 2 cannot travel"),
        (lambda p: p.handle("countr"), "Did you mean counter"),
        (lambda p: p.configure("counter", devise="cpu"), "Did you mean device"),
        (lambda p: p.configure("counter", device="tpu"), "device is one of"),
        (lambda p: p.configure("counter", stop_after=["ghost"]), "no node 'ghost'"),
    ],
)
def test_mistakes_are_named_before_launch(mistake, message):
    program = Program()
    program.add("counter", Counter)
    with pytest.raises(UsageError, match=message):
        mistake(program)
        mava_like.launch(program, "inline")


def test_a_handle_outside_a_launch_says_so():
    with pytest.raises(CallError, match="only inside a node"):
        Program().add("counter", Counter).get_counts()


def test_replace_keeps_handles_and_options():
    program = Program()
    program.add("user", dict, x=program.add("service", Counter))
    program.configure("service", env={"A": 1})
    program.replace("service", list)
    assert program.nodes["service"].constructor is list
    assert program.nodes["service"].options.env == {"A": "1"}
    assert program.check()["user"] == ["service"]


def test_mermaid_keeps_names_out_of_its_syntax():
    program = Program()
    program.add("executor/0", dict, x=program.add("end", Counter))
    assert render.as_mermaid(program).splitlines() == [
        "flowchart LR",
        '  n0["end"]',
        '  n1["executor/0"]',
        "  n1 --> n0",
    ]


def test_light_nodes_import_nothing_heavy():
    code = (
        "import sys, mava_like.launchers, mava_like.replay.service, mava_like.nodes.variables,"
        "mava_like.nodes.checkpointer, mava_like.nodes.metrics;"
        "print({'jax', 'tensorflow', 'ray', 'launchpad', 'gymnasium'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
