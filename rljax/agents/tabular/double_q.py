"""Double Q-learning: one table chooses the next action and the other values it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rljax import td
from rljax.agents.tabular.base import TabularControl, action_table
from rljax.base.transition import Transition
from rljax.compiler import keys
from rljax.protocol import Spec
from rljax.tables import read


class TwoTables(NamedTuple):
    pair: jax.Array

    @property
    def q(self) -> jax.Array:
        return _mean(self.pair)


class DoubleQ(TabularControl):
    """Q-learning without the maximization bias. It acts on the mean of its two tables."""

    name = "double-q"

    def init(self, key: jax.Array, spec: Spec) -> TwoTables:
        return TwoTables(jnp.stack([action_table(spec, self.initial_value)] * 2, axis=1))

    def resumed(self, state: TwoTables, learned: Any) -> TwoTables:
        return TwoTables(jnp.stack([learned.q] * 2, axis=1))

    def act(self, key: jax.Array, state: TwoTables, obs: jax.Array, step: jax.Array) -> jax.Array:
        return self.explore(key, _mean(read(state.pair, obs)), step)

    def update(
        self, key: jax.Array, state: TwoTables, t: Transition, step: jax.Array
    ) -> tuple[TwoTables, dict[str, Any]]:
        which = (keys.word(key) >> 31).astype(jnp.int32)
        return TwoTables(td.double_q_update(state.pair, t, which, self.step_size_at(step), self.discount)), {}


def _mean(pair: jax.Array) -> jax.Array:
    return pair[..., 0, :] / 2 + pair[..., 1, :] / 2
