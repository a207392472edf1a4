"""Defaults that follow from the environment, for the `defaults_for` of several systems."""

from typing import Any

from mava_like.batch import TeamSpec

# So that the discount stays between 0.9 and the usual 0.99.
_SHORT_EPISODES = range(20, 200)


def for_short_episodes(spec: TeamSpec) -> dict[str, Any]:
    """A team looks ahead by half its time limit, which is what an average step has left.

    Values bootstrap over the limit. With a longer view they consist mostly of rewards that no
    episode reaches, and their errors hide the small part that is one agent's doing.
    """
    limit = spec.time_limit or 0
    if len(spec.agents) == 1 or spec.turn_based or limit not in _SHORT_EPISODES:
        return {}
    return {"discount": round(1 - 2 / limit, 3)}
