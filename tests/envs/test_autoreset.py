"""A vector environment that resets otherwise than it declares is never trained on."""

import numpy as np
import pytest
from cases import Countdown
from support import toy_experiment

from mava_like import UsageError, build_program
from mava_like.envs.adapters import open_environment
from mava_like.envs.check import examine
from mava_like.envs.random_play import random_steps
from mava_like.errors import EnvironmentFault

VARIANTS = [{"dense": True}, {}, {"shuffled": True}]


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize(
    ("real", "declared"), [("NEXT_STEP", None), ("NEXT_STEP",) * 2, ("SAME_STEP",) * 2]
)
def test_a_true_mode_gives_whole_episodes(real, declared, variant):
    findings = examine(open_environment(Countdown, {"real": real, "declared": declared, **variant}))
    assert not findings.errors and not findings.warnings
    assert {float(each[0]) for each in findings.returns} == {5}
    assert findings.steps == 5 * len(findings.returns)


@pytest.mark.parametrize(
    ("real", "declared", "variant"),
    [
        *(("SAME_STEP", declared, v) for declared in (None, "NEXT_STEP") for v in VARIANTS),
        ("NEXT_STEP", "SAME_STEP", {}),
    ],
    ids=str,
)
def test_a_false_or_missing_mode_is_found_by_check_and_refused_by_train(
    real, declared, variant, tmp_path
):
    kwargs = {"real": real, "declared": declared, **variant}
    (error,) = examine(open_environment(Countdown, kwargs)).errors
    assert "metadata['autoreset_mode']" in error
    with pytest.raises(UsageError, match="autoreset_mode"):
        build_program(toy_experiment(tmp_path, env=Countdown, env_kwargs=kwargs))


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"dense": True}, "declares no auto-reset mode"),
        ({"declared": "SAME_STEP", "cut": True}, "final_obs"),
    ],
)
def test_what_the_probe_did_not_reach_ends_the_run(kwargs, message):
    with pytest.raises(EnvironmentFault, match=message):
        list(random_steps(open_environment(Countdown, {"real": "SAME_STEP", **kwargs}), 2, 5))


def test_episodes_may_begin_otherwise_than_the_first():
    class Levels(Countdown):
        level = 0

        def _first(self):
            self.level += 1
            return np.full(self.num_envs, self.level / 100)

    assert not examine(
        open_environment(Levels, {"real": "NEXT_STEP", "declared": "NEXT_STEP"})
    ).errors


def test_a_reset_step_among_random_starts_gets_a_warning():
    kwargs = {"real": "NEXT_STEP", "declared": "SAME_STEP", "dense": True, "shuffled": True}
    (warning,) = examine(open_environment(Countdown, kwargs)).warnings.values()
    assert "it may be a reset" in warning
