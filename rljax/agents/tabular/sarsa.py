"""SARSA: q(s, a) moves toward r + discount * q(s', a')."""

import jax

from rljax import td
from rljax.agents.tabular.on_policy import OnPolicy
from rljax.base.transition import Transition


class Sarsa(OnPolicy):
    """On-policy TD control: learns the values of the policy that it follows, exploration included."""

    name = "sarsa"

    def learn(self, q: jax.Array, t: Transition, next_action: jax.Array, step: jax.Array) -> jax.Array:
        return td.sarsa_update(q, t, next_action, self.step_size_at(step), self.discount)
