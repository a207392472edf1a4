import threading

import numpy as np
import pytest
from support import eventually

from mava_like import CallError, Counter, VariableClient, VariableSource


class WatchedSource(VariableSource):
    def __init__(self):
        super().__init__()
        self.answers = []
        self.open = threading.Event()
        self.open.set()
        self.broken = False

    def fetch(self, *arguments):
        self.open.wait()
        if self.broken:
            raise ConnectionError("no route")
        self.answers.append(super().fetch(*arguments))
        return self.answers[-1]


@pytest.fixture
def source():
    source = WatchedSource()
    source.set("policy", "old")
    return source


def test_variables_are_named_and_versioned():
    source = VariableSource()
    assert [source.set("a", 1), source.set("a", 2), source.add("a", 3)] == [0, 1, 2]
    source.add("b", {"x": np.ones(2)})
    source.add("b", {"x": np.ones(2)})
    assert (source.get("a"), source.get("b")["x"].tolist()) == (5, [2, 2])
    with pytest.raises(KeyError, match="no variable 'c'"):
        source.get("c")


def test_the_first_read_blocks_until_there_is_a_value():
    source = VariableSource()
    threading.Timer(0.3, source.set, ["policy", "restored"]).start()
    assert VariableClient(source).value == "restored"


def test_fetches_come_by_period_and_send_nothing_for_a_known_version(source):
    client = VariableClient(source, update_period=5)
    for _ in range(20):
        client.update()
        if client._fetch:  # No fetch begins while another is under way.
            client._fetch.result()
    assert [answer and answer.value for answer in source.answers] == ["old", None, None, None, None]


def test_a_slow_fetch_does_not_hold_up_the_caller(source):
    client = VariableClient(source, update_period=1)
    assert client.value == "old"
    source.open.clear()
    source.set("policy", "new")
    for _ in range(10):
        client.update()
    assert client.value == "old"
    source.open.set()
    eventually(lambda: client.update() or client.value == "new", 5)


def test_period_zero_always_has_the_newest(source):
    client = VariableClient(source, update_period=0)
    for value in range(3):
        source.set("policy", value)
        client.update()
        assert (client.value, client.version) == (value, value + 1)


@pytest.mark.parametrize("period", [0, 1])
def test_failing_fetches_warn_then_raise(source, messages, period):
    client = VariableClient(source, update_period=period, give_up_seconds=0.3)
    assert client.value == "old"
    source.broken = True
    with pytest.raises(CallError, match=r"'policy' has not come .* no route"):
        eventually(client.update, 5)
    assert "will be tried again" in messages.text


def test_a_passing_failure_is_retried(source):
    client = VariableClient(source, update_period=0)
    assert client.value == "old"
    source.broken = True
    source.set("policy", "new")
    threading.Timer(0.2, setattr, [source, "broken", False]).start()
    client.update()
    assert client.value == "new"


def test_totals_that_arrive_twice_count_once():
    counter = Counter()
    for source, total in [("a#0", 5), ("a#0", 5), ("a#0", 7), ("a#1", 2)]:
        counts = counter.set_totals(source, {"executor_steps": total})
    assert counts["executor_steps"] == 9
