"""What the tabular learners share: their settings, their table and their exploration."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from rljax import counts, policies, schedules
from rljax.base.errors import UsageError
from rljax.base.transition import Transition
from rljax.protocol import Agent, Spec
from rljax.settings import code_setting, count, fraction, number, one_of, positive, setting
from rljax.tables import ILLEGAL, entry, largest, read, total, widened


class QTable(NamedTuple):
    q: jax.Array


class Present(NamedTuple):
    """The counts that bear on one call of `act` or `update`."""

    tries: jax.Array
    """`[A]`: n(s, .) of the state in which an action is to be chosen."""
    visits: Any = None
    """In `update`: those of what is being learned, the present one included."""
    key: Any = None


def _rule(value: Any) -> Any:
    try:
        return value and inspect.signature(value).bind(*range(4)) and value
    except TypeError:
        raise ValueError("a function of (key, q, tries, step) that gives the actions' probabilities") from None


def _schedule(of: str) -> Any:
    doc = f"linear or exponential, to {of}_end; or inverse-time, which halves {of} in {of}_steps"
    return setting("linear", one_of(*schedules.KINDS), doc, static=True)


class Tabular(Agent):
    """A learner with one number for each state, or for each state and action."""

    tabular: ClassVar[bool] = True

    step_size: float = setting(0.1, fraction, "share of each error that is corrected")
    step_size_end: float | None = setting(None, fraction, "if set, step_size moves to this")
    step_size_steps: int = setting(10_000, count(), "steps that step_size takes to reach step_size_end")
    step_size_schedule: str = _schedule("step_size")
    step_size_power: float | None = setting(None, number(0), "if set, step_size is divided by the visits to this power")
    initial_value: float = setting(0.0, number(), "what every value starts at; a high one is optimistic")
    present_counts: Any = struct.field(default=None, repr=False)

    def step_size_at(self, step: jax.Array) -> ArrayLike:
        size = schedules.of_kind(
            self.step_size_schedule, step, self.step_size, self.step_size_end, self.step_size_steps
        )
        return size if self.step_size_power is None else counts.decayed(size, self.present.visits, self.step_size_power)

    @property
    def counts_visits(self) -> bool:
        return self.step_size_power is not None

    @property
    def present(self) -> Present:
        if self.present_counts is None:
            raise UsageError("these settings need visit counts; call act and update on agent.seeing(counts, ...)")
        return self.present_counts

    def initial_counts(self, spec: Spec) -> jax.Array | None:
        if self.counts_visits and (spec.num_states is None or self.parallel_envs):
            raise UsageError(
                "step_size_power, epsilon_power, ucb and exploration count visits, which needs numbered states and one "
                "environment at a time; leave them out"
            )
        return jnp.zeros((spec.num_states, spec.num_actions), jnp.int32) if self.counts_visits else None

    def seeing(self, table: Any, obs: Any, t: Transition | None = None, key: Any = None) -> Self:
        if table is None:
            return self
        if t is None:
            return self.replace(present_counts=Present(read(table, obs)))
        visits = entry(read(table, t.obs), t.action) if self.estimates == "q" else total(read(table, t.obs))
        return self.replace(present_counts=Present(read(table, obs), visits, key))

    def after_visits(self, visits: Callable[[], jax.Array]) -> Self:
        """The agent, with the step size for another number of visits than the present transition's."""
        if self.step_size_power is None:
            return self
        return self.replace(present_counts=self.present._replace(visits=visits()))

    def counted(self, table: Any, t: Transition) -> Any:
        return None if table is None else counts.visit(table, t.obs, t.action)

    def check(self, spec: Spec) -> None:
        if self.parallel_envs and type(self).update.__module__.startswith("rljax."):
            raise UsageError(
                "a built-in tabular update takes one transition; with parallel_envs, write one for a batch"
            )
        for name in ("step_size", "epsilon"):
            ends = getattr(self, name, None), getattr(self, f"{name}_end", None)
            is_zero = any(end is None or (isinstance(end, float) and end == 0) for end in ends)
            if is_zero and getattr(self, f"{name}_schedule", None) == "exponential":
                raise UsageError(f"an exponential schedule needs {name} and {name}_end, both above 0")

    def initial_v(self, spec: Spec) -> jax.Array:
        return jnp.full(spec.num_states, self.initial_value, jnp.float32)


def action_table(spec: Spec, value: ArrayLike) -> jax.Array:
    """An `[S, A]` table of `value`, in which the actions that a state lacks can never be chosen."""
    table = jnp.full((spec.num_states, spec.num_actions), value, jnp.float32)
    return table if spec.legal is None else jnp.where(spec.legal, table, ILLEGAL)


class TabularControl(Tabular):
    """A learner of action values that explores round them. A subclass needs only `update`."""

    epsilon: float = setting(0.1, fraction, "probability of a random action")
    epsilon_end: float | None = setting(None, fraction, "if set, epsilon moves to this")
    epsilon_steps: int = setting(10_000, count(), "steps that epsilon takes to reach epsilon_end")
    epsilon_schedule: str = _schedule("epsilon")
    epsilon_power: float | None = setting(None, number(0), "if set, epsilon is divided by n(s) to this power")
    temperature: float | None = setting(None, positive, "if set, explore by softmax and ignore epsilon")
    ucb: float | None = setting(None, number(0), "if set, add ucb * sqrt(ln n(s) / n(s, a)) and ignore epsilon")
    exploration: Any = code_setting(None, _rule, "in Python, your own function of (key, q, tries, step)")

    @property
    def counts_visits(self) -> bool:
        return any(each is not None for each in (self.step_size_power, self.epsilon_power, self.ucb, self.exploration))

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
        q = self._with_bonus(q)
        if self.exploration is not None:
            probs = self._by_own_rule(jax.random.fold_in(key, 0), q, step)
            is_at_fault = jnp.isnan(total(probs)) & jnp.isfinite(largest(q))
            return jnp.where(is_at_fault, policies.NO_PROBABILITIES, policies.sample(key, probs))
        if self.temperature is not None:
            return policies.softmax(key, q, self.temperature)
        return policies.epsilon_greedy(key, q, self._epsilon_at(step))

    def explore_probs(self, q: jax.Array, step: jax.Array) -> jax.Array:
        """The probabilities that `explore` samples from."""
        q = self._with_bonus(q)
        if self.exploration is not None:
            return self._by_own_rule(self.present.key, q, step)
        if self.temperature is not None:
            return policies.softmax_probs(q, self.temperature)
        return policies.epsilon_greedy_probs(q, self._epsilon_at(step))

    def _with_bonus(self, q: jax.Array) -> jax.Array:
        return q if self.ucb is None else counts.upper_bounds(q, self.present.tries, self.ucb)

    def _by_own_rule(self, key: jax.Array, q: jax.Array, step: jax.Array) -> jax.Array:
        weights = widened(self.exploration(key, q, self.present.tries, step))
        if weights.shape != q.shape:
            raise UsageError(f"exploration must give {len(q)} probabilities, not an array of shape {weights.shape}")
        are_probabilities = (largest(-weights) <= 0) & (jnp.abs(total(weights) - 1) < 1e-3)
        return policies.normalised(jnp.where(are_probabilities & (q > ILLEGAL), weights, 0))

    def _epsilon_at(self, step: jax.Array) -> ArrayLike:
        if self.ucb is not None:
            return 0.0
        epsilon = schedules.of_kind(self.epsilon_schedule, step, self.epsilon, self.epsilon_end, self.epsilon_steps)
        if self.epsilon_power is None:
            return epsilon
        return counts.decayed(epsilon, total(self.present.tries) + 1, self.epsilon_power)
