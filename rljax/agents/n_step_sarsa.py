"""n-step SARSA: q(s, a) moves toward n rewards and the value of the action after them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rljax import n_step
from rljax.agents.on_policy import OnPolicy
from rljax.batching import in_any_run, select
from rljax.settings import count, setting
from rljax.tables import read
from rljax.transition import Transition


class Backlog(NamedTuple):
    table: jax.Array
    window: Transition
    """The first `waiting` of these transitions have not had their update."""
    waiting: jax.Array


class NStepSarsa(OnPolicy):
    """SARSA that waits for n rewards before it updates."""

    name = "n-step-sarsa"

    n_step: int = setting(4, count(1, 100), "rewards in each target", static=True)

    def remember(self, q: jax.Array) -> Backlog:
        dtypes = Transition(jnp.int32, jnp.int32, jnp.float32, jnp.int32, bool, bool)
        return Backlog(q, Transition(*(jnp.zeros(self.n_step, dtype) for dtype in dtypes)), jnp.int32(0))

    def recall(self, backlog: Backlog, obs: jax.Array) -> jax.Array:
        return read(backlog.table, obs)

    def learn(self, backlog: Backlog, t: Transition, next_action: jax.Array, step: jax.Array) -> Backlog:
        positions = jnp.arange(self.n_step)

        def due(backlog: Backlog) -> jax.Array:
            return backlog.waiting >= jnp.where(t.ended, 1, self.n_step)

        def update_oldest(backlog: Backlog) -> Backlog:
            q, window, waiting = backlog
            step_size = jnp.where(due(backlog), self.step_size_at(step), 0)
            q = n_step.sarsa_update(q, window, next_action, step_size, self.discount, positions < waiting)
            rest = jax.tree.map(lambda column: jnp.roll(column, -1), window)
            return Backlog(q, select(due(backlog), rest, window), waiting - due(backlog))

        backlog = Backlog(backlog.table, select(positions == backlog.waiting, t, backlog.window), backlog.waiting + 1)
        return lax.while_loop(lambda backlog: in_any_run(due(backlog)), update_oldest, backlog)
