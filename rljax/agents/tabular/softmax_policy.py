"""What the learners of a tabular softmax policy share."""

from typing import Any, ClassVar, NamedTuple

import jax
from jax.typing import ArrayLike

from rljax import counts, policies
from rljax.agents.tabular.base import Tabular
from rljax.settings import fraction, number, setting
from rljax.tables import read


class PolicyAndValue(NamedTuple):
    preferences: jax.Array
    v: jax.Array


class SoftmaxPolicy(Tabular):
    """`step_size` moves the policy's preferences, and `value_step_size` the values that judge it."""

    estimates: ClassVar[str] = "preferences"

    step_size: float = setting(0.1, number(0), "step size of the preferences")
    value_step_size: float = setting(0.1, fraction, "step size of the state values")
    value_step_size_power: float | None = setting(None, number(0), "if set, that is divided by n(s) to this power")

    @property
    def counts_visits(self) -> bool:
        return super().counts_visits or self.value_step_size_power is not None

    @property
    def present_value_step_size(self) -> ArrayLike:
        if self.value_step_size_power is None:
            return self.value_step_size
        return counts.decayed(self.value_step_size, self.present.visits, self.value_step_size_power)

    def values(self, state: Any, obs: jax.Array) -> jax.Array:
        return read(state.preferences, obs)

    def act(self, key: jax.Array, state: Any, obs: jax.Array, step: jax.Array) -> jax.Array:
        return policies.softmax(key, self.values(state, obs))

    def learned(self, state: Any) -> PolicyAndValue:
        return PolicyAndValue(state.preferences, state.v)
