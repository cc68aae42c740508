"""Eligibility traces, exact and without touching the whole table at each step.

By definition every step adds `trace * signal` to each value and fades each trace. Here a row is brought up to date
only when it is visited: it remembers the slot of its last visit, and each slot keeps the total signal and fading
since. When the slots run out, all rows are brought up to date at once. A step costs about sqrt(states).
"""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from rljax import td
from rljax.batching import computed_once, if_any_run
from rljax.tables import entry, read, size_class, write
from rljax.transition import Transition


class TracedTable(struct.PyTreeNode):
    """A `[S]` or `[S, A]` table with a trace for each entry."""

    base: jax.Array
    trace: jax.Array
    slot: jax.Array
    signal: jax.Array
    fade: jax.Array
    last_fade: jax.Array
    """The latest fading, which `fade` takes in at the next step. In this order both slot arrays update in place."""
    now: jax.Array

    @classmethod
    def of(cls, table: ArrayLike) -> Self:
        """`table`, with all traces zero."""
        table = jnp.asarray(table, jnp.float32)
        return cls._fresh(table, jnp.zeros_like(table))

    @classmethod
    def _fresh(cls, table: jax.Array, trace: jax.Array) -> Self:
        zeros = jnp.zeros(max(32, 4 << size_class(len(table))), jnp.float32)
        return cls(
            table, trace, jnp.zeros(len(table), jnp.int32), zeros, zeros.at[0].set(1), jnp.float32(1), jnp.int32(0)
        )

    @property
    def table(self) -> jax.Array:
        """All the values."""
        signal = jnp.take_along_axis(self.signal, self.slot, axis=-1)
        return self.base + self.trace * per_row(signal, self.base)

    def row(self, state: ArrayLike) -> jax.Array:
        """One state's values."""
        return read(self.base, state) + read(self.trace, state) * read(self.signal, read(self.slot, state))

    def row_trace(self, state: ArrayLike) -> jax.Array:
        """One state's traces."""
        return read(self.trace, state) * (read(self.fade, read(self.slot, state)) * self.last_fade)

    def step(self, state: ArrayLike, row: ArrayLike, row_trace: ArrayLike, signal: ArrayLike, fade: ArrayLike) -> Self:
        """Set one state's values and traces; add trace * `signal` to every value; multiply every trace by `fade`."""
        signal = computed_once(jnp.float32(signal))
        faded = computed_once(jnp.where(jnp.arange(len(self.fade)) == self.now, 1, self.fade * self.last_fade))
        stepped = type(self)(
            write(self.base, state, value=row),
            write(self.trace, state, value=row_trace),
            write(self.slot, state, value=self.now),
            self.signal + faded * signal,
            faded,
            jnp.float32(fade),
            self.now + 1,
        )
        return if_any_run(stepped.now == len(self.fade), type(self)._settled, stepped)

    def _settled(self) -> Self:
        since = read(jnp.stack([self.signal, self.fade * self.last_fade], axis=-1), self.slot)
        base = computed_once(self.base + self.trace * per_row(since[:, 0], self.base))
        return self._fresh(base, self.trace * per_row(since[:, 1], self.base))


def per_row(values: jax.Array, table: jax.Array) -> jax.Array:
    """One value for each state, shaped to broadcast over `table`."""
    return values.reshape(values.shape + (1,) * (table.ndim - values.ndim))


def td_lambda_update(
    v: TracedTable, t: Transition, step_size: ArrayLike, discount: ArrayLike, trace_decay: ArrayLike
) -> TracedTable:
    """TD(lambda) with accumulating traces, which end with the episode."""
    value = v.row(t.obs)
    error = td.td_error(value, v.row(t.next_obs), t, discount)
    return v.step(t.obs, value, v.row_trace(t.obs) + step_size, error, fading(t, discount * trace_decay))


def sarsa_lambda_update(
    q: TracedTable,
    t: Transition,
    next_action: ArrayLike,
    step_size: ArrayLike,
    discount: ArrayLike,
    trace_decay: ArrayLike,
    replacing: bool = False,
) -> TracedTable:
    """SARSA(lambda). A visit adds to the action's trace, or with `replacing` resets it."""
    row, trace = q.row(t.obs), q.row_trace(t.obs)
    error = td.td_error(entry(row, t.action), entry(q.row(t.next_obs), next_action), t, discount)
    trace = jnp.where(jnp.arange(len(row)) == t.action, step_size + (0 if replacing else trace), trace)
    return q.step(t.obs, row, trace, error, fading(t, discount * trace_decay))


def fading(t: Transition, rate: ArrayLike) -> jax.Array:
    """`rate`, or 0 at the end of an episode."""
    return jnp.where(t.ended, 0, rate)
