"""The compiled loop, a scanning executor and a Python executor record the same batches."""

import jax
import numpy as np
import pytest
from jax_toys import BatchedSquad, Duel, DuelTwin, Scripted, Squad, SquadTwin, Walk, WalkTwin
from support import collect

from mava_like.compute.device_tables import make_table
from mava_like.compute.scan import Collector
from mava_like.envs.step import select_rows
from mava_like.rollout.query import LONE, pack_context
from mava_like.rollout.spec import block_length

QUEUE = {"kind": "queue", "length": 4, "stride": 4}
REPLAY = {"kind": "uniform", "length": 3, "stride": 2, "burn_in": 2, "capacity": 24}
TWINS = {
    "walk-queue": (Walk, WalkTwin, {}, QUEUE),
    "fall-replay": (Walk, WalkTwin, {"falls_at": 5}, REPLAY),
    "squad-replay": (Squad, SquadTwin, {}, REPLAY),
    "win-queue": (Squad, SquadTwin, {"win": True}, QUEUE),
    "duel-queue": (Duel, DuelTwin, {}, QUEUE),
    "cut-duel-replay": (Duel, DuelTwin, {"cut": True}, REPLAY),
}


def sequences(batch):
    """Each as bytes. Nothing reads the observation after a last step that is not valid."""
    is_read = np.ones(batch.state.shape[:2], bool)
    is_read[:, -1] = batch.valid[:, -1]
    observation = select_rows(
        is_read, batch.observation, jax.tree.map(np.zeros_like, batch.observation)
    )
    batch = batch._replace(observation=observation)
    batch = batch._replace(weight=0 * batch.weight, version=0 * batch.version)
    leaves = [np.asarray(leaf, np.float32) + 0.0 for leaf in jax.tree.leaves(batch)]
    return [b"".join(leaf[index].tobytes() for leaf in leaves) for index in range(len(batch.valid))]


def from_the_device(plan, state, count, num_envs):
    spec = plan.learner
    length = block_length(spec.data, num_envs, not spec.is_in_lockstep)
    collector = Collector(plan.policy, plan.spec, num_envs, length)
    given = pack_context({}), plan.spec.game.rosters[0]
    table = make_table(spec, num_envs, length)

    @jax.jit
    def play(playing, contents):
        *playing, rows, _ = collector.block(*playing, state, *given)
        return playing, table.add(contents, rows[LONE], collector.upcoming(*playing)[LONE])

    sample, found = jax.jit(table.sample), []
    playing, contents = list(jax.jit(collector.start)(0, *given)), jax.jit(table.empty)()
    while len(found) < count:
        if table.is_due(contents):
            contents, batch, _ = sample(contents, np.uint32([0, len(found)]))
            found += sequences(jax.device_get(batch))
        else:
            playing, contents = play(playing, contents)
    return found


@pytest.mark.parametrize(("env", "twin", "kwargs", "config"), TWINS.values(), ids=TWINS)
def test_every_path_gives_the_same_batches(env, twin, kwargs, config):
    settings = {"env_kwargs": kwargs, "system_config": config, "num_envs": 3}
    expected = sequences(collect(Scripted, twin, 96, **settings)[2])
    plan, state, scanned = collect(Scripted, env, 96, **settings)
    assert sequences(scanned) == expected
    # Far more than the table holds, so that its rings go round.
    on_device = from_the_device(plan, state, 480, 3)
    assert set(on_device) == set(expected) and len(set(expected)) > 2
    if config is QUEUE and env is not Duel:
        assert on_device[:96] == expected


@pytest.mark.parametrize("win", [False, True])
@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP"])
def test_a_batched_team_gives_the_batches_of_a_plain_one(mode, win):
    def steps(batch):
        """A mode that resets at once asks the policy nothing at a last observation."""
        own = {"tank": "agent_1", "scout": "agent_0"}
        found = set()
        for name in batch.reward:
            fields = batch.reward[name], batch.discount[name], batch.acted[name], batch.valid
            shown = batch.observation[name]
            state = (
                batch.state
                * np.any([x.present.any(-1) for x in batch.observation.values()], 0)[..., None]
            )
            found |= {
                (own.get(name, name), *(x[i].tobytes() for x in (*shown, *fields, state)))
                for i in range(24)
            }
        return found

    plain = collect(Scripted, SquadTwin, 24, env_kwargs={"win": win}, system_config=REPLAY)[2]
    kwargs = {"win": win, "mode": mode}
    batched = collect(Scripted, BatchedSquad, 24, env_kwargs=kwargs, system_config=REPLAY)[2]
    assert steps(batched) == steps(plain)
