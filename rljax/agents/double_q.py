"""Double Q-learning: one table chooses the next action and the other values it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rljax import keys, td
from rljax.agents.tabular import TabularControl, action_table
from rljax.protocol import Spec
from rljax.tables import read
from rljax.transition import Transition


class TwoTables(NamedTuple):
    pair: jax.Array

    @property
    def q(self) -> jax.Array:
        return self.pair[..., 0, :, :] / 2 + self.pair[..., 1, :, :] / 2


class DoubleQ(TabularControl):
    """Q-learning without the maximization bias. It acts on the mean of its two tables."""

    name = "double-q"

    def init(self, key: jax.Array, spec: Spec) -> TwoTables:
        return TwoTables(jnp.stack([action_table(spec, self.initial_value)] * 2))

    def act(self, key: jax.Array, state: TwoTables, obs: jax.Array, step: jax.Array) -> jax.Array:
        return self.explore(key, read(state.pair, 0, obs) / 2 + read(state.pair, 1, obs) / 2, step)

    def update(
        self, key: jax.Array, state: TwoTables, t: Transition, step: jax.Array
    ) -> tuple[TwoTables, dict[str, Any]]:
        which = (keys.word(key) >> 31).astype(jnp.int32)
        return TwoTables(td.double_q_update(state.pair, t, which, self.step_size_at(step), self.discount)), {}
