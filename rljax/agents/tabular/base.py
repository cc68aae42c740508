"""What the tabular learners share: their settings, their table and their exploration."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rljax import policies, schedules
from rljax.protocol import Agent, Spec
from rljax.settings import count, fraction, number, positive, setting
from rljax.tables import ILLEGAL, read


class QTable(NamedTuple):
    q: jax.Array


class Tabular(Agent):
    """A learner with one number for each state, or for each state and action."""

    tabular: ClassVar[bool] = True

    step_size: float = setting(0.1, fraction, "share of each error that is corrected")
    step_size_end: float | None = setting(None, fraction, "if set, step_size moves in a straight line to this")
    step_size_steps: int = setting(10_000, count(), "steps that step_size takes to reach step_size_end")
    initial_value: float = setting(0.0, number(), "what every value starts at; a high one is optimistic")

    def step_size_at(self, step: jax.Array) -> ArrayLike:
        return schedules.ramp(step, self.step_size, self.step_size_end, self.step_size_steps)

    def initial_v(self, spec: Spec) -> jax.Array:
        return jnp.full(spec.num_states, self.initial_value, jnp.float32)


def action_table(spec: Spec, value: ArrayLike) -> jax.Array:
    """An `[S, A]` table of `value`, in which the actions that a state lacks can never be chosen."""
    table = jnp.full((spec.num_states, spec.num_actions), value, jnp.float32)
    return table if spec.legal is None else jnp.where(spec.legal, table, ILLEGAL)


class TabularControl(Tabular):
    """A learner of action values that explores round them. A subclass needs only `update`."""

    epsilon: float = setting(0.1, fraction, "probability of a random action")
    epsilon_end: float | None = setting(None, fraction, "if set, epsilon moves in a straight line to this")
    epsilon_steps: int = setting(10_000, count(), "steps that epsilon takes to reach epsilon_end")
    temperature: float | None = setting(None, positive, "if set, explore by softmax and ignore epsilon")

    def init(self, key: jax.Array, spec: Spec) -> Any:
        return QTable(action_table(spec, self.initial_value))

    def values(self, state: Any, obs: jax.Array) -> jax.Array:
        return read(state.q, obs)

    def learned(self, state: Any) -> Any:
        return QTable(state.q)

    def act(self, key: jax.Array, state: Any, obs: jax.Array, step: jax.Array) -> jax.Array:
        return self.explore(key, self.values(state, obs), step)

    def explore(self, key: jax.Array, q: jax.Array, step: jax.Array) -> jax.Array:
        """An action for one state's values."""
        if self.temperature is not None:
            return policies.softmax(key, q, self.temperature)
        return policies.epsilon_greedy(key, q, self._epsilon_at(step))

    def explore_probs(self, q: jax.Array, step: jax.Array) -> jax.Array:
        """The probabilities that `explore` samples from."""
        if self.temperature is not None:
            return policies.softmax_probs(q, self.temperature)
        return policies.epsilon_greedy_probs(q, self._epsilon_at(step))

    def _epsilon_at(self, step: jax.Array) -> ArrayLike:
        return schedules.ramp(step, self.epsilon, self.epsilon_end, self.epsilon_steps)
