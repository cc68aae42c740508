"""The parallelised Q-network (Gallici et al., 2025): Q(lambda) on fresh rollouts, with no replay or target network."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rljax import policies, returns, schedules
from rljax.agents.deep.base import check_outputs
from rljax.agents.deep.rollouts import OnRollouts, RolloutState
from rljax.base.transition import Transition
from rljax.protocol import Spec
from rljax.settings import count, fraction, number, setting
from rljax.tables import chosen, largest


class PQN(OnRollouts):
    """Q-learning on many environments at once, kept stable by LayerNorm and lambda-returns."""

    name = "pqn"
    max_grad_norm = 10.0
    trace_decay = 0.85
    learning_rate_steps = 450_000

    learning_rate: Any = setting(None, number(0), "a constant rate if given alone; unset, 5e-4 falling to 2e-5")
    epsilon: float | None = setting(None, fraction, "a constant rate if given alone; unset, 1 falling to 0.02")
    epsilon_end: float | None = setting(None, fraction, "if set, epsilon moves in a straight line to this")
    epsilon_steps: int = setting(50_000, count(), "steps that epsilon takes to reach epsilon_end")

    def targets(self, state: RolloutState, q: Any, next_q: Any, t: Transition) -> jax.Array:
        best = largest(state.spec.masked(t.next_obs, next_q))
        return returns.lambda_returns(t.reward, best, self.discount, self.trace_decay, *t.ends)

    def loss(self, state: RolloutState, q: Any, t: Transition, targets: Any) -> tuple[jax.Array, Any]:
        loss = jnp.mean((targets - chosen(q, t.action)) ** 2) / 2
        return loss, {"loss": loss}

    def choose(self, key: jax.Array, state: RolloutState, q: Any, obs: Any, step: Any) -> tuple[jax.Array, None]:
        epsilon = schedules.ramp_or(step, self.epsilon, self.epsilon_end, self.epsilon_steps, (1.0, 0.02))
        return policies.epsilon_greedy(key, state.spec.masked(obs, q), epsilon), None

    def learning_rate_at(self, step: Any) -> Any:
        return schedules.ramp_or(
            step, self.learning_rate, self.learning_rate_end, self.learning_rate_steps, (5e-4, 2e-5)
        )

    def values_from(self, state: RolloutState, q: Any, obs: Any) -> jax.Array:
        return state.spec.masked(obs, q * state.reward_unit)

    def network_for(self, spec: Spec, space: Any, num_states: int | None, for_grad: bool) -> nn.Module:
        return self.built_in_network(space, num_states, spec.num_actions, layer_norm=True, for_grad=for_grad)

    def completed(self, spec: Spec, params: Any, outputs: Any) -> Any:
        check_outputs(outputs, (spec.num_actions,), "outputs")
        return params
