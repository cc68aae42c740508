"""Actor-critic: the critic's TD error tells the actor whether its action was better than expected."""

from typing import Any

import jax

from rljax import policy_gradient
from rljax.agents.tabular.base import action_table
from rljax.agents.tabular.softmax_policy import PolicyAndValue, SoftmaxPolicy
from rljax.base.transition import Transition
from rljax.protocol import Spec


class ActorCritic(SoftmaxPolicy):
    """A softmax policy and its values, both learned at every step."""

    name = "actor-critic"

    def init(self, key: jax.Array, spec: Spec) -> PolicyAndValue:
        return PolicyAndValue(action_table(spec, 0.0), self.initial_v(spec))

    def update(self, key: jax.Array, state: Any, t: Transition, step: jax.Array) -> tuple[Any, dict[str, Any]]:
        rates = self.step_size_at(step), self.present_value_step_size, self.discount
        return PolicyAndValue(*policy_gradient.actor_critic_update(state.preferences, state.v, t, *rates)), {}
