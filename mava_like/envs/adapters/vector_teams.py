"""Gymnasium vector environments with a team in each copy, stepped with no loop over the copies."""

from typing import Any

from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from mava_like.envs import conform
from mava_like.envs.adapters.base import Spaces
from mava_like.envs.adapters.global_state import batched_state_space
from mava_like.envs.adapters.tuples import TupleAdapter
from mava_like.envs.adapters.vector import VectorAdapter
from mava_like.envs.adapters.vector_answers import of_each_agent
from mava_like.envs.conventions import Conventions
from mava_like.envs.spaces import MASK_KEY, ActionCodec
from mava_like.envs.team import AgentSpaces


class VectorTeamAdapter(VectorAdapter):
    """Its spaces are tuples with an entry for each agent, and its rewards are `[envs, agents]`."""

    api = "Gymnasium, batched, a tuple entry for each agent"
    # A saved policy acts in one copy, as in a plain environment of that kind.
    split, split_info, join = TupleAdapter.split, TupleAdapter.split_info, TupleAdapter.join

    @staticmethod
    def recognises(env: Any) -> bool:
        """One agent may have tuples for spaces too. Only a team has a reward for each entry."""
        both: Any = [getattr(env, f"single_{kind}_space", ()) for kind in ("observation", "action")]
        if not all(isinstance(x, spaces.Tuple) for x in both):
            return False
        count, agents = env.num_envs, len(both[1])
        if not 1 < len(both[0]) == agents:
            return False
        _, info = conform.checked_reset(env, 0)
        if (masks := conform.mapping(info, "info").get(MASK_KEY)) is None:
            actions = batch_space(both[1], count).sample()
        else:
            pairs = zip(both[1], of_each_agent(masks, count, agents, "action mask"), strict=True)
            actions = tuple(ActionCodec(space).first_legal(mask, count) for space, mask in pairs)
        reward = conform.answer(env.step(actions), "step")[1]
        return conform.numbers(reward, "reward").size == count * agents

    @staticmethod
    def describe(env: Any, conventions: Conventions) -> Spaces:
        both = zip(env.single_observation_space, env.single_action_space, strict=True)
        agents = {f"agent_{index}": AgentSpaces(*each) for index, each in enumerate(both)}
        return agents, batched_state_space(env)
