"""Eligibility traces, exact and without touching the whole table at each step.

By definition every step does `table += trace * signal` and `trace *= fade`. Here a row is brought up to date only when
it is visited. It remembers the step of its last visit, and for each recent step a slot keeps what has happened since:

    table[s] = base[s] + trace[s] * signal[slot of s]        traces[s] = trace[s] * fade[slot of s]

When the slots run out, all rows are brought up to date, and a new round begins. A step costs about sqrt(states).
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from rljax import td
from rljax.base.errors import check_made_by
from rljax.base.transition import Transition
from rljax.batching import when
from rljax.compiler.access import reads_first
from rljax.tables import entry, largest, read, size_class, widened, write


class TracedTable(struct.PyTreeNode):
    """A `[S]` or `[S, A]` table with a trace for each entry. Make one with `of(table)`."""

    base: jax.Array
    trace: jax.Array
    slot: jax.Array
    """The step of each row's last visit, from which `_place` finds its slot."""
    signal: jax.Array
    fade: jax.Array
    now: jax.Array

    @classmethod
    def of(cls, table: ArrayLike) -> Self:
        """`table`, with all traces zero."""
        table = widened(table)
        # Each part is made like the table, so that under `shard_map` it varies as that does.
        zeros = jnp.zeros_like(table, shape=max(32, 4 << size_class(len(table))))
        slot, now = (jnp.zeros_like(table, jnp.int32, shape) for shape in (len(table), ()))
        return cls(table, jnp.zeros_like(table), slot, zeros, zeros + (jnp.arange(len(zeros)) == 0), now)

    @property
    def table(self) -> jax.Array:
        """All the values."""
        signal = jnp.take_along_axis(self.signal, self._place(self.slot, self.now[..., None]), axis=-1, mode="clip")
        return self.base + self.trace * per_row(signal, self.base)

    def row(self, state: ArrayLike) -> jax.Array:
        """One state's values."""
        return read(self.base, state) + read(self.trace, state) * read(self.signal, self._place_of(state))

    def row_trace(self, state: ArrayLike) -> jax.Array:
        """One state's traces."""
        return read(self.trace, state) * read(self.fade, self._place_of(state))

    def step(self, state: ArrayLike, row: ArrayLike, row_trace: ArrayLike, signal: ArrayLike, fade: ArrayLike) -> Self:
        """Set one state's values and traces; add trace * `signal` to every value; multiply every trace by `fade`."""
        place = self.now & (len(self.fade) - 1)
        base, trace, slot = when(place == 0, self._up_to_date, (self.base, self.trace, self.slot))
        signals, fades = write(self.signal, place, value=0), write(self.fade, place, value=1)
        return type(self)(
            write(base, state, value=row),
            write(trace, state, value=row_trace),
            write(slot, state, value=self.now),
            signals + fades * jnp.asarray(signal, fades.dtype),
            fades * jnp.asarray(fade, fades.dtype),
            self.now + 1,
        )

    def _place_of(self, state: ArrayLike) -> jax.Array:
        return self._place(read(self.slot, state), self.now)

    def _place(self, slot: jax.Array, now: jax.Array) -> jax.Array:
        """A visit's place among the slots. One from an earlier round was brought up to date as the first was taken."""
        return jnp.maximum(slot - (jnp.maximum(now - 1, 0) & -self.fade.shape[-1]), 0)

    def _up_to_date(self, tables: Any) -> Any:
        base, trace, slot = tables
        signal, fade = (per_row(read(each, self._place(slot, self.now)), base) for each in (self.signal, self.fade))
        return base + trace * signal, trace * fade, jnp.full_like(slot, self.now)


def per_row(values: jax.Array, table: jax.Array) -> jax.Array:
    """One value for each state, shaped to broadcast over `table`."""
    return values.reshape(values.shape + (1,) * (table.ndim - values.ndim))


@reads_first
def td_lambda_update(
    v: TracedTable, t: Transition, step_size: ArrayLike, discount: ArrayLike, trace_decay: ArrayLike
) -> TracedTable:
    """TD(lambda) with accumulating traces, which end with the episode.

    trace(s) += step_size; v += error * trace; trace *= discount * lambda. `v` holds an `[S]` table.

    >>> v = rljax.traces.TracedTable.of(jnp.zeros(3))
    >>> for t in (rljax.Transition(0, 0, 0.0, 1, False), rljax.Transition(1, 0, 8.0, 2, True)):
    ...     v = rljax.traces.td_lambda_update(v, t, step_size=0.5, discount=1.0, trace_decay=0.5)
    >>> v.table.tolist()
    [2.0, 4.0, 0.0]
    """
    check_made_by(TracedTable, v=v)
    value = v.row(t.obs)
    error = td.td_error(value, v.row(t.next_obs), t, discount)
    return v.step(t.obs, value, v.row_trace(t.obs) + step_size, error, fading(t, discount * trace_decay))


@reads_first
def sarsa_lambda_update(
    q: TracedTable,
    t: Transition,
    next_action: ArrayLike,
    step_size: ArrayLike,
    discount: ArrayLike,
    trace_decay: ArrayLike,
    replacing: bool = False,
) -> TracedTable:
    """SARSA(lambda). A visit adds to the action's trace, or with `replacing` resets it.

    q += (r + discount * q(s', a') - q(s, a)) * trace; trace *= discount * lambda. `q` holds an `[S, A]` table.
    """
    check_made_by(TracedTable, q=q)
    return _credited(q, t, entry(q.row(t.next_obs), next_action), step_size, discount, trace_decay, replacing)


@reads_first
def q_lambda_update(
    q: TracedTable,
    t: Transition,
    next_action: ArrayLike,
    step_size: ArrayLike,
    discount: ArrayLike,
    trace_decay: ArrayLike,
    replacing: bool = False,
) -> TracedTable:
    """Watkins's Q(lambda): the target is Q-learning's, and all traces are cut unless `next_action` is greedy."""
    check_made_by(TracedTable, q=q)
    ahead = q.row(t.next_obs)
    trace_decay = jnp.where(entry(ahead, next_action) == largest(ahead), trace_decay, 0)
    return _credited(q, t, largest(ahead), step_size, discount, trace_decay, replacing)


def _credited(
    q: TracedTable, t: Transition, next_value: ArrayLike, step_size: Any, discount: Any, decay: Any, replacing: bool
) -> TracedTable:
    row, trace = q.row(t.obs), q.row_trace(t.obs)
    error = td.td_error(entry(row, t.action), next_value, t, discount)
    trace = jnp.where(jnp.arange(len(row)) == t.action, step_size + jnp.where(replacing, 0, trace), trace)
    return q.step(t.obs, row, trace, error, fading(t, discount * decay))


def fading(t: Transition, rate: ArrayLike) -> jax.Array:
    """`rate`, or 0 at the end of an episode."""
    return jnp.where(t.ended, 0, rate)
