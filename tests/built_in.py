"""Small cases of every built-in system. Their tests get all systems and batches from here."""

import functools

import jax
import numpy as np
from jax_toys import DuelTwin
from support import LonePlan, collect
from toys import Shifts

from mava_like.compute.compilation import compiled
from mava_like.envs.adapters import open_environment
from mava_like.policies.encoder_choice import with_encoders
from mava_like.system import Context
from mava_like.systems import build_system, find_system

ON_POLICY = {
    "hidden_sizes": [8],
    "rollout_length": 8,
    "batch_size": 256,
    "minibatch_size": 128,
    "num_epochs": 1,
}
REPLAY = {"hidden_sizes": [8], "batch_size": 32, "updates_per_call": 1}
MEMORY = {"recurrent": True, "recurrent_size": 8}
MAGNET = {"magnet_cost": 0.1}
SEQUENCES = REPLAY | MEMORY | {"sequence_length": 4, "sequence_stride": 2, "burn_in": 2}
# The settings and whether actions are continuous. Together these use every option's code.
CASES = {
    "ppo": (ON_POLICY | {"shared_torso": True}, True),
    "mappo": (ON_POLICY | MEMORY | MAGNET, False),
    "appo": (ON_POLICY | MEMORY | MAGNET | {"vtrace": True}, False),
    "happo": (ON_POLICY | MEMORY | MAGNET, True),
    "mat": (ON_POLICY | MAGNET | {"num_heads": 2}, False),
    "sable": (ON_POLICY | MAGNET | {"num_heads": 2}, False),
    "pqn": (ON_POLICY | MEMORY | {"mixer": "monotonic"}, False),
    "masac": (SEQUENCES, True),
    "madqn": (REPLAY | {"fingerprints": True, "dueling": False, "prioritized": True}, False),
    "vdn": (REPLAY | {"double_q": False}, False),
    "qmix": (SEQUENCES | {"stored_state": False}, False),
    "r2d2": (SEQUENCES, False),
    "dial": (SEQUENCES, False),
    "maddpg": (SEQUENCES | {"critic": "state"}, False),
    "mad4pg": (REPLAY | {"critic": "networked", "neighbours": {"cut": ["odd"]}}, True),
    "sac": (REPLAY, True),
    "flashsac": (REPLAY | {"actor_width": 8}, True),
    "dmpo": (REPLAY | {"critic_sizes": [8]}, True),
    "bc": (SEQUENCES, False),
    "implicit_q": (REPLAY, True),
    "alphazero": (REPLAY, False),
}
CONTINUOUS = "sac", "masac", "flashsac", "dmpo"
KEY = np.uint32([0, 1])


def context(executor_steps=100, index=0, executors=1, evaluation=False):
    counts = executor_steps, 0, index, executors
    return Context(*np.float32(counts), evaluation=evaluation, version=np.int32(0))


@functools.cache
def spec_of(env, **kwargs):
    return open_environment(env, kwargs).team.spec


def build(system, spec, encoder="auto", state_encoder="auto", **config):
    """Constructs a system without planning a run, which would play the environment for seconds."""
    return build_system(find_system(system), config, with_encoders(spec, encoder, state_encoder))


def playing(name):
    """The system, allowed to make its data with `act`, so that its tests need no dataset and no model."""
    system, plain = find_system(name), {"needs_dataset": False, "searches": False}
    return type(name, (system,), plain) if name in ("bc", "alphazero") else name


def planned(experiment):
    return LonePlan(experiment).system


def experience(system, env, sequences, **settings):
    """Returns a system, its first state, and the first sequences that a real executor writes."""
    plan, state, batch = collect(system, env, sequences, **settings)
    return plan.system, state, batch


@functools.cache
def case(name):
    """The `experience` of one of the `CASES`, on a team that shrinks and grows."""
    config, continuous = CASES[name]
    if name == "alphazero":  # It has one mover at a time.
        return experience(playing(name), DuelTwin, 32, system_config=config)
    return experience(
        playing(name), Shifts, 32, env_kwargs={"continuous": continuous}, system_config=config
    )


def quickly(function):
    """As `jax.jit` for arguments of one shape, with a far shorter compilation."""
    return compiled(function, "once")


def updater(system):
    """Returns `(state, batch) -> (state, metrics, priorities)`."""
    return quickly(lambda state, batch: system.update(state, batch, KEY, context()))


def random_params(system, part):
    """Random numbers in the shapes of `part(state)`, which spares the compilation of `init`."""
    random, shapes = np.random.default_rng(0), jax.eval_shape(lambda: part(system.init(KEY)))

    def draw(path, shape):
        is_spread = "variance" in jax.tree_util.keystr(path)
        return np.float32(random.uniform(0.5 if is_spread else -0.5, 0.6, shape.shape))

    return jax.tree_util.tree_map_with_path(draw, shapes)


def first_step(batch):
    """Returns the carry and the observation with which the batch's sequences begin."""
    return batch.carry, jax.tree.map(lambda x: x[:, 0], batch.observation)
