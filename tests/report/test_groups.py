"""Which runs a report counts as one task, and as one method."""

import pytest
from made_up_runs import write_run

from mava_like.report.folders import find_runs
from mava_like.report.groups import group_runs


def groups(folder, *runs):
    for seed, settings in enumerate(runs):
        write_run(folder / str(seed), [1.0], seed, **settings)
    return [(x.task, x.method, len(x.runs)) for x in group_runs(find_runs([folder]))]


def own(part, name, version):
    return {part: name, "sources": {part: {"version": version}}}


def against(*policies, share=1):
    return {"opponents": [{"policy": policy, "share": share} for policy in policies]}


def teams(prey, agents="a*"):
    return {"teams": {"us": {"agents": agents, "system": "ppo"}, "prey": {"policy": prey}}}


def test_an_edited_environment_is_another_task_and_a_moved_one_is_not(tmp_path):
    places = [("/a/e.py:E", "11"), ("/a/e.py:E", "22"), ("/b/f.py:E", "22")]
    found = groups(tmp_path, *(own("env", *each) for each in places))
    assert found == [("e.py:E (11)", "ppo", 1), ("e.py:E (22)", "ppo", 2)]


def test_an_edited_system_is_another_method(tmp_path):
    found = groups(tmp_path, own("system", "/s.py:S", "11"), own("system", "/s.py:S", "22"))
    assert found == [("Task", "s.py:S (11)", 1), ("Task", "s.py:S (22)", 1)]


@pytest.mark.parametrize(
    ("versions", "sizes"), [(["suite 1"], [2]), (["suite 1", "suite 2"], [1] * 3)]
)
def test_a_run_without_versions_joins_only_a_version_that_has_no_rival(versions, sizes, tmp_path):
    found = groups(tmp_path, {}, *(own("env", "Task", each) for each in versions))
    assert [size for _, _, size in found] == sizes


@pytest.mark.parametrize(
    ("first", "second", "task"),
    [
        (against("random"), against("/b.py:bot"), "Task, against=b.py:bot"),
        (against("random"), against({"run": "/r/x", "checkpoint": "best"}), "Task, against=x:best"),
        (against("random"), against("past"), "Task, against=past"),
        (teams("random"), teams("/b.py:flee"), "Task, team prey=b.py:flee"),
        (teams("random"), teams("random", "b*"), "Task, team/us=b*"),
        ({}, {"eval_episode_steps": 5}, "Task, eval_episode_steps=5"),
        ({"log_info": ["hits:sum"]}, {"log_info": ["hits:max"]}, "Task, info/hits=max"),
    ],
)
def test_scores_that_mean_something_else_are_another_task(first, second, task, tmp_path):
    (one, _, _), (other, _, _) = groups(tmp_path, first, second)
    assert one != other == task


def test_other_training_against_the_same_opponent_is_another_method(tmp_path):
    found = groups(tmp_path, against("random"), against("latest", "random", share=2))
    assert [task for task, _, _ in found] == ["Task", "Task"] and found[0][1] != found[1][1]
