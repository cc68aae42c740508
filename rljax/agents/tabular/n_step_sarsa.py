"""n-step SARSA: q(s, a) moves toward n rewards and the value of the action after them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rljax import n_step
from rljax.agents.tabular.on_policy import OnPolicy
from rljax.base.transition import Transition
from rljax.base.trees import select
from rljax.batching import when
from rljax.settings import count, setting
from rljax.tables import read


class Window(NamedTuple):
    obs: jax.Array
    action: jax.Array
    reward: jax.Array


class Backlog(NamedTuple):
    table: jax.Array
    window: Window
    """The first `waiting` of these steps have not had their update."""
    waiting: jax.Array


class NStepSarsa(OnPolicy):
    """SARSA that waits for n rewards before it updates."""

    name = "n-step-sarsa"

    n_step: int = setting(4, count(1, 100), "rewards in each target", static=True)

    def remember(self, q: jax.Array) -> Backlog:
        columns = (jnp.zeros(self.n_step, dtype) for dtype in (jnp.int32, jnp.int32, jnp.float32))
        return Backlog(q, Window(*columns), jnp.int32(0))

    def recall(self, backlog: Backlog, obs: jax.Array) -> jax.Array:
        return read(backlog.table, obs)

    def learn(self, backlog: Backlog, t: Transition, next_action: jax.Array, step: jax.Array) -> Backlog:
        positions, waiting = jnp.arange(self.n_step), backlog.waiting + 1
        window = select(positions == backlog.waiting, Window(t.obs, t.action, t.reward), backlog.window)
        is_full = waiting == self.n_step

        def update(q: jax.Array, window: Window, steps: jax.Array, step_size: Any) -> jax.Array:
            """For the first step in the window, from the rewards of `steps` steps."""
            terminated = (positions == steps - 1) & t.terminated
            rest = Transition(*window, jnp.full(self.n_step, t.next_obs), terminated)
            return n_step.sarsa_update(q, rest, next_action, step_size, self.discount, positions < steps)

        def finish(q: jax.Array) -> jax.Array:
            """The later steps of an episode that is over get the rewards that there are."""

            def later(first: jax.Array, loop: tuple[jax.Array, Window]) -> tuple[jax.Array, Window]:
                q, window = loop
                size = jnp.where(first < waiting, step_size, 0)
                return update(q, window, waiting - first, size), _moved_up(window)

            return lax.fori_loop(1, self.n_step, later, (q, _moved_up(window)))[0]

        step_size = self.step_size_at(step)
        q = when(t.ended, finish, update(backlog.table, window, waiting, jnp.where(is_full | t.ended, step_size, 0)))
        return Backlog(q, select(is_full, _moved_up(window), window), jnp.where(t.ended, 0, waiting - is_full))


def _moved_up(window: Window) -> Window:
    return Window(*(jnp.roll(column, -1) for column in window))
