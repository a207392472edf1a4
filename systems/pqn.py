"""PQN (Gallici et al. 2024): Q-learning on fresh rollouts, with no replay and no target network.

Layer normalisation keeps it stable, and the many environments stand in for replay's variety.
"""

from typing import Any, NamedTuple

import optax

from mava_like.batch import Array, Batch, GroupSpec, Nest, TeamSpec
from mava_like.learning import networks, teams
from mava_like.learning.encoders import encode
from mava_like.learning.networks import Inputs, at_time
from mava_like.learning.normalizers import Moments
from mava_like.learning.off_policy import descend
from mava_like.learning.on_policy import as_rows, over_minibatches, rollout_spec
from mava_like.learning.q_agents import QAgents, QAgentsConfig, q_head
from mava_like.learning.returns import generalized_advantages
from mava_like.learning.wide_inputs import agent_ids
from mava_like.settings import setting, with_defaults
from mava_like.system import Context, Update


@with_defaults(dueling=False, epsilon_steps=100_000)
class PQNConfig(QAgentsConfig):
    """PQN's settings."""

    learning_rate: float = setting(
        1e-3, "RAdam's step size, or a schedule: linear:3e-4:0.", above=0
    )
    discount: float = setting(0.99, "Per step.", minimum=0, maximum=1)
    q_lambda: float = setting(0.65, "0 trusts the values, 1 the rewards.", minimum=0, maximum=1)
    rollout_length: int = setting(16, "Steps of one environment in a rollout.", minimum=1)
    batch_size: int = setting(1024, "Steps in one update.", minimum=1)
    minibatch_size: int = setting(128, "Steps in one gradient step.", minimum=1)
    num_epochs: int = setting(2, "Passes over each batch.", minimum=1, maximum=1024)
    max_gradient_norm: float = setting(10.0, "Larger gradients are scaled down to this.", above=0)
    hidden_sizes: tuple[int, ...] = setting((128, 128), "Layer widths.", minimum=1, fixed=True)
    recurrent: bool = setting(False, "Adds a GRU after the layers.", fixed=True)
    recurrent_size: int = setting(64, "The GRU's width.", minimum=1, fixed=True)
    normalize_returns: bool = setting(True, "Values are learned in standard units.", fixed=True)


class State(NamedTuple):
    """All that is learned. Checkpoints name their arrays after these fields."""

    online: dict[str, Nest]  # "agents" and "mixer"
    optimizer: optax.OptState
    observation_moments: dict[str, Moments]
    state_moments: Moments
    return_moments: Moments


class PQN(QAgents):
    """Q-learning for environments that are cheap to run many of. `--mixer` makes it cooperative."""

    Config = PQNConfig

    def __init__(self, config: PQNConfig, spec: TeamSpec) -> None:
        super().__init__(config, spec, _network)
        self.data = rollout_spec(config, self._mixes_by_state, config.mixer != "none")
        self._optimizer = optax.chain(
            optax.clip_by_global_norm(config.max_gradient_norm), optax.radam(config.learning_rate)
        )

    def init(self, key: Array) -> State:
        online, moments, state_moments = self.init_online(key)
        return State(
            online, self._optimizer.init(online), moments, state_moments, Moments.initial()
        )

    def update(self, state: State, batch: Batch, key: Array, context: Context) -> Update:
        state, shared = self._with_moments_of(state, batch)
        inputs = self._training_inputs(state.observation_moments, batch, batch.carry)
        returns, counts = self._lambda_returns(state, batch, inputs, shared)
        moments = state.return_moments
        if self.config.normalize_returns:
            moments = moments.update(returns, counts)

        def step(now: Nest, minibatch: Nest) -> Any:
            (inputs, taken, target, counts), memory = minibatch

            def loss(params: Nest) -> Any:
                values, _ = self.q_values(params["agents"], None, inputs, memory)
                value = self._taken_value(params, values, *taken)
                total = teams.masked_mean(0.5 * (value - target) ** 2, counts)
                q_mean = moments.denormalize(teams.masked_mean(value, counts))
                return total, {"loss": total, "q_mean": q_mean}

            *now, metrics = descend(self._optimizer, loss, *now)
            return tuple(now), metrics

        taken = batch.action, batch.acted, shared[:, :-1]
        steps = at_time(inputs, slice(-1)), taken, moments.standardize(returns), counts
        data = as_rows(self.config, steps, batch.carry["memory"])
        (online, optimizer), metrics = over_minibatches(
            self.config, step, (state.online, state.optimizer), data, key
        )
        state = state._replace(online=online, optimizer=optimizer, return_moments=moments)
        return state, metrics | self._exploration_metrics(context), None

    def _lambda_returns(
        self, state: State, batch: Batch, inputs: dict[str, Inputs], shared: Array
    ) -> tuple[Array, Array]:
        """Peng's Q(lambda) returns, which are those of TD(lambda) on the greedy value, and their mask."""
        values, _ = self.q_values(state.online["agents"], None, inputs, batch.carry["memory"])
        greedy = self._greedy_value(state.online, values, values, batch.observation, shared)
        greedy = state.return_moments.denormalize(greedy)
        reward, discount, counts = self._steps(batch)
        steps = reward, self.config.discount * discount, greedy, counts
        return greedy[:, :-1] + generalized_advantages(*steps, self.config.q_lambda), counts


def _network(
    config: PQNConfig, group: GroupSpec, inputs: Inputs, memory: Array
) -> tuple[Array, Array]:
    hidden: Any = [encode(inputs.features, group), agent_ids(group.size)]
    for index, size in enumerate(config.hidden_sizes):
        hidden = networks.mlp(hidden, [size], "relu", f"torso_{index}", layer_norm=True)
    if config.recurrent:
        hidden, memory = networks.gru(hidden, memory, inputs.remember)
    return q_head(config, hidden, inputs.legal), memory
