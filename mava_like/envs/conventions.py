"""How an environment's spaces become a network's inputs and outputs."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Conventions:
    """A run's weights depend on these, so its config.json lists those that are on. New runs have none."""

    # Only one picture of bytes in an observation is an image: no stack, floats or global state.
    only_single_pictures: bool = False
    dense_on_pictures: bool = False  # `--encoder=auto` adds no convolutions.
    dense_on_state: bool = False  # `--state_encoder=auto` adds no convolutions.
    scale_to_huge_bounds: bool = False  # An action's bound of 1e6 or more is taken literally.
    unbounded_state: bool = False  # A global state of floats ignores its declared space.
    literal_dm_env_specs: bool = False  # Bounded integers and pixels are plain Boxes.
    ignore_single_agent_state: bool = False  # The `state()` of a Gymnasium environment is unused.
    control_scripted_agents: bool = False  # JaxMARL's scripted prey counts as a teammate.
    guess_agent_fields: bool = False  # Each Jumanji field as long as the team has a row per agent.
    squash_unbounded_actions: bool = False  # Such actions stay within -1..1, and are not refused.
