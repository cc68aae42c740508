"""Monte Carlo updates, fed one transition at a time, for episodes of any length.

An update that is linear in the return can be built up reward by reward with a trace, so no episode is stored. The
result stays hidden until the episode ends.
"""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from rljax.base.errors import check_made_by
from rljax.base.transition import Transition
from rljax.compiler.access import reads_first
from rljax.returns import one_step_return
from rljax.tables import read, write
from rljax.traces import TracedTable, fading, per_row


class EpisodicTable(struct.PyTreeNode):
    """A `[S]` or `[S, A]` table that changes only when an episode ends. Make one with `of(table)`."""

    pending: TracedTable
    before: jax.Array
    """The rows visited in this episode, as they were when it began."""
    visited_in: jax.Array
    episode: jax.Array

    @classmethod
    def of(cls, table: ArrayLike) -> Self:
        pending = TracedTable.of(table)
        return cls(pending, pending.base, jnp.zeros_like(pending.slot), pending.now + 1)

    @property
    def table(self) -> jax.Array:
        """All the values, as of the last finished episode."""
        visited = per_row(self.visited_in == self.episode[..., None], self.before)
        return jnp.where(visited, self.before, self.pending.table)

    def row(self, state: ArrayLike) -> jax.Array:
        """One state's values, as of the last finished episode."""
        return jnp.where(
            read(self.visited_in, state) == self.episode, read(self.before, state), self.pending.row(state)
        )

    def visit(
        self,
        t: Transition,
        next_value: ArrayLike,
        discount: ArrayLike,
        *,
        keep: ArrayLike,
        add: ArrayLike,
        weight: ArrayLike,
    ) -> Self:
        """Arrange that row `t.obs` becomes keep * row + add + weight * G, where G is the return from this step.

        At a time limit, `next_value` stands for the rest of the return.
        """
        row, trace = keep * self.pending.row(t.obs) + add, keep * self.pending.row_trace(t.obs) + weight
        reward = one_step_return(t.reward, jnp.where(t.truncated, next_value, 0), discount, t.terminated)
        return type(self)(
            self.pending.step(t.obs, row, trace, reward, fading(t, discount)),
            write(self.before, t.obs, value=self.row(t.obs)),
            write(self.visited_in, t.obs, value=self.episode),
            self.episode + t.ended,
        )


@reads_first
def update(v: EpisodicTable, t: Transition, step_size: ArrayLike, discount: ArrayLike) -> EpisodicTable:
    """Every-visit Monte Carlo: when the episode ends, v(s) += step_size * (G - v(s)) for each visit in order."""
    check_made_by(EpisodicTable, v=v)
    return v.visit(t, v.row(t.next_obs), discount, keep=1 - step_size, add=0, weight=step_size)
