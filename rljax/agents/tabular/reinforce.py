"""REINFORCE: after each episode, make every action likelier in proportion to how its return beat the baseline."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rljax import monte_carlo, policies, policy_gradient
from rljax.agents.tabular.base import action_table
from rljax.agents.tabular.softmax_policy import SoftmaxPolicy
from rljax.base.transition import Transition
from rljax.monte_carlo import EpisodicTable
from rljax.protocol import Spec


class ReinforceState(NamedTuple):
    policy: EpisodicTable
    baseline: EpisodicTable
    discount_so_far: jax.Array

    @property
    def preferences(self) -> jax.Array:
        return self.policy.table

    @property
    def v(self) -> jax.Array:
        return self.baseline.table


class Reinforce(SoftmaxPolicy):
    """Policy-based: the Monte Carlo policy gradient, with a learned baseline. value_step_size=0 turns that off."""

    name = "reinforce"

    def init(self, key: jax.Array, spec: Spec) -> ReinforceState:
        tables = EpisodicTable.of(action_table(spec, 0.0)), EpisodicTable.of(self.initial_v(spec))
        return ReinforceState(*tables, jnp.float32(1))

    def resumed(self, state: ReinforceState, learned: Any) -> ReinforceState:
        return state._replace(policy=EpisodicTable.of(learned.preferences), baseline=EpisodicTable.of(learned.v))

    def act(self, key: jax.Array, state: ReinforceState, obs: jax.Array, step: jax.Array) -> jax.Array:
        return policies.softmax(key, state.policy.row(obs))

    def update(
        self, key: jax.Array, state: ReinforceState, t: Transition, step: jax.Array
    ) -> tuple[Any, dict[str, Any]]:
        step_size = self.step_size_at(step) * state.discount_so_far
        return ReinforceState(
            policy_gradient.reinforce_update(state.policy, state.baseline, t, step_size, self.discount),
            monte_carlo.update(state.baseline, t, self.present_value_step_size, self.discount),
            jnp.where(t.ended, 1, state.discount_so_far * self.discount).astype(jnp.float32),
        ), {}
