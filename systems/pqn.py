"""PQN (Gallici et al. 2024): Q-learning on fresh rollouts, with no replay and no target network.

Layer normalisation keeps it stable, and the many environments stand in for replay's variety.
"""

import dataclasses
from typing import Any, NamedTuple

import optax

from mava_like.batch import Array, Batch, GroupSpec, Nest, TeamSpec
from mava_like.learning import inputs, networks, teams
from mava_like.learning.base import Extra, embedded
from mava_like.learning.encoders import encode_for_actor
from mava_like.learning.networks import Inputs, at_time
from mava_like.learning.normalizers import Moments
from mava_like.learning.on_policy import RolloutConfig, as_rows, rollout_spec, run_epochs
from mava_like.learning.q_agents import QAgents, QAgentsConfig, q_head
from mava_like.learning.returns import generalized_advantages
from mava_like.learning.wide_inputs import agent_ids
from mava_like.settings import setting, with_defaults
from mava_like.system import Context, Update


@dataclasses.dataclass(frozen=True)
class _Config(QAgentsConfig, RolloutConfig):
    q_lambda: float = setting(0.65, "0 trusts the values, 1 the rewards.", minimum=0, maximum=1)


@with_defaults(
    optimizer="radam",
    dueling=False,
    epsilon_steps=100_000,
    rollout_length=16,
    batch_size=1024,
    minibatch_size=128,
    num_epochs=2,
    hidden_sizes=(128, 128),
)
class PQNConfig(_Config):
    """PQN's settings."""


class State(NamedTuple):
    """All that is learned. Checkpoints name their arrays after these fields."""

    online: dict[str, Nest]  # "agents" and "mixer"
    optimizer: optax.OptState
    observation_moments: dict[str, Moments]
    state_moments: Moments
    return_moments: Moments
    extra: Extra


class PQN(QAgents):
    """Q-learning for environments that are cheap to run many of. `--mixer` makes it cooperative."""

    Config = PQNConfig

    def __init__(self, config: PQNConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec)
        self.data = rollout_spec(config, self._mixes_by_state, config.mixer != "none")

    def init(self, key: Array) -> State:
        online, moments = self.init_online(key)
        optimizer = self._checked_optimizer().init(online)
        return State(online, optimizer, *moments, Moments.initial(), self._first_extra(key))

    def predictor(self, state: State) -> Nest:
        return self.policy(state) | {"return_moments": state.return_moments}

    def _described(self, params: Nest, values: Array) -> dict[str, Array]:
        """The moments of returns are not part of the policy, and only they give the rewards' units."""
        if self.config.normalize_returns and "return_moments" not in params:
            return {"normalized_q_values": values}
        if self.config.normalize_returns:
            moments = params["return_moments"]
            # The agents' values sum to the team's, so each takes a share of the mean.
            share = 1 if self.config.mixer == "none" else len(self.spec.agents)
            values = values * moments.deviation + moments.mean / share
        return super()._described(params, values)

    def update(self, state: State, batch: Batch, key: Array, context: Context) -> Update:
        batch, steps = self._hooked(state.extra, batch)
        state = inputs.with_moments_of(self, state, batch)
        seen, shared = self._training_inputs(state, batch, batch.carry)
        returns, counts = self._lambda_returns(state, batch, seen, shared)
        moments = state.return_moments
        if self.config.normalize_returns:
            moments = moments.update(returns, counts)

        def loss(rows: Nest, params: Nest) -> Any:
            (seen, taken, target, counts, steps), memory = rows
            (values, hidden), _ = self.q_values(params["agents"], None, seen, memory)
            value = self._taken_value(params, values, *taken)
            total = teams.masked_mean(self._checked_value_loss(value, target), counts)
            q_mean = moments.denormalize(teams.masked_mean(value, counts))
            return total, {"loss": total, "q_mean": q_mean}, embedded(steps, hidden)

        taken = batch.action, batch.acted, shared[:, :-1]
        rows = at_time(seen, slice(-1)), taken, moments.standardize(returns), counts, steps
        data = as_rows(self.config, rows, batch.carry["memory"])
        learned = state.online, state.optimizer, state.extra
        (online, optimizer, extra), metrics = run_epochs(self, loss, learned, data, key)
        state = state._replace(
            online=online, optimizer=optimizer, return_moments=moments, extra=extra
        )
        return state, metrics | self._exploration_metrics(context), None

    def _lambda_returns(
        self, state: State, batch: Batch, seen: dict[str, Inputs], shared: Array
    ) -> tuple[Array, Array]:
        """Peng's Q(lambda) returns, which are those of TD(lambda) on the greedy value, and their mask."""
        (values, _), _ = self.q_values(state.online["agents"], None, seen, batch.carry["memory"])
        greedy = self._greedy_value(state.online, values, values, batch.observation, shared)
        greedy = state.return_moments.denormalize(greedy)
        reward, discount, counts = self._steps(batch)
        steps = reward, self.config.discount * discount, greedy, counts
        return greedy[:, :-1] + generalized_advantages(*steps, self.config.q_lambda), counts

    def _q_network(self, group: GroupSpec, seen: Inputs, memory: Array) -> tuple[Nest, Array]:
        hidden: Any = [encode_for_actor(self.config, seen.features, group), agent_ids(group.size)]
        for index, size in enumerate(self.config.hidden_sizes):
            hidden = networks.mlp(hidden, [size], "relu", f"torso_{index}", layer_norm=True)
        if self.config.recurrent:
            hidden, memory = networks.gru(hidden, memory, seen.remember)
        return (q_head(self.config, hidden, seen.legal), hidden), memory
