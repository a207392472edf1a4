import gymnasium
import pytest

from mava_like import Experiment, UsageError, build_program


@pytest.mark.parametrize(
    ("system", "name"),
    [
        ("r2d2", "sequence_length"),
        ("r2d2", "burn_in"),
        ("r2d2", "recurrent_size"),
        ("madqn", "n_step"),
        ("madqn", "batch_size"),
        ("madqn", "replay_size"),
        ("madqn", "target_update_period"),
        ("qmix", "mixer_size"),
        ("ppo", "num_epochs"),
        ("ppo", "hidden_sizes"),
        ("mad4pg", "num_atoms"),
    ],
)
def test_a_size_that_is_too_large_is_named(system, name):
    value = 10**5 if name in ("recurrent_size", "mixer_size") else 10**10
    experiment = Experiment(system, "CartPole-v1", system_config={name: value}, launcher="inline")
    with pytest.raises(UsageError, match=f"Lower --{name}|--{name} must be at most"):
        build_program(experiment)


@pytest.mark.parametrize(
    ("system", "env", "is_opposed"),
    [
        ("qmix", "mpe2.simple_tag_v3", True),
        ("madqn", "mpe2.simple_tag_v3", False),
        ("vdn", "mpe2.simple_spread_v3", False),
    ],
)
def test_mixing_opposed_rewards_gets_a_warning(system, env, is_opposed, messages):
    build_program(Experiment(system, env, launcher="inline"))
    assert ("are opposed" in messages.text) == is_opposed


@pytest.mark.parametrize("system", ["sac", "flashsac", "maddpg"])
def test_a_system_that_would_reach_only_part_of_the_actions_is_refused(system):
    def unbounded():
        return gymnasium.wrappers.ClipAction(gymnasium.make("Pendulum-v1"))

    with pytest.raises(UsageError, match="needs bounds for each continuous action"):
        build_program(Experiment(system, unbounded, launcher="inline"))
