"""What the learners of a tabular softmax policy share."""

from typing import Any, ClassVar, NamedTuple

import jax

from rljax import policies
from rljax.agents.tabular.base import Tabular
from rljax.settings import fraction, setting
from rljax.tables import read


class PolicyAndValue(NamedTuple):
    preferences: jax.Array
    v: jax.Array


class SoftmaxPolicy(Tabular):
    """`step_size` moves the policy's preferences, and `value_step_size` the values that judge it."""

    estimates: ClassVar[str] = "preferences"

    value_step_size: float = setting(0.1, fraction, "step size of the state values")

    def values(self, state: Any, obs: jax.Array) -> jax.Array:
        return read(state.preferences, obs)

    def act(self, key: jax.Array, state: Any, obs: jax.Array, step: jax.Array) -> jax.Array:
        return policies.softmax(key, self.values(state, obs))

    def learned(self, state: Any) -> PolicyAndValue:
        return PolicyAndValue(state.preferences, state.v)
