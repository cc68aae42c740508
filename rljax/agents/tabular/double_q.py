"""Double Q-learning: one table chooses the next action and the other values it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rljax import counts, td
from rljax.agents.tabular.base import TabularControl, action_table
from rljax.base.transition import Transition
from rljax.compiler import keys
from rljax.protocol import Spec
from rljax.tables import read


class TwoTables(NamedTuple):
    pair: jax.Array
    updates: Any = None
    """Of each entry, where step sizes go by count."""

    @property
    def q(self) -> jax.Array:
        return _mean(self.pair)


class DoubleQ(TabularControl):
    """Q-learning without the maximization bias. It acts on the mean of its two tables."""

    name = "double-q"

    def init(self, key: jax.Array, spec: Spec) -> TwoTables:
        pair = jnp.stack([action_table(spec, self.initial_value)] * 2, axis=1)
        return TwoTables(pair, None if self.step_size_power is None else jnp.zeros(pair.shape, jnp.int32))

    def resumed(self, state: TwoTables, learned: Any) -> TwoTables:
        return state._replace(pair=jnp.stack([learned.q] * 2, axis=1))

    def act(self, key: jax.Array, state: TwoTables, obs: jax.Array, step: jax.Array) -> jax.Array:
        return self.explore(key, _mean(read(state.pair, obs)), step)

    def update(
        self, key: jax.Array, state: TwoTables, t: Transition, step: jax.Array
    ) -> tuple[TwoTables, dict[str, Any]]:
        which = (keys.word(key) >> 31).astype(jnp.int32)
        updates: Any = None if state.updates is None else counts.visit(state.updates, t.obs, which, t.action)
        step_size = self.after_visits(lambda: read(updates, t.obs, which, t.action)).step_size_at(step)
        return TwoTables(td.double_q_update(state.pair, t, which, step_size, self.discount), updates), {}


def _mean(pair: jax.Array) -> jax.Array:
    return pair[..., 0, :] / 2 + pair[..., 1, :] / 2
