"""n-step returns: several transitions folded into one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from rljax import td
from rljax.base.transition import Transition
from rljax.base.trees import select
from rljax.batching import when
from rljax.tables import entry, widened


def fold(window: Transition, discount: ArrayLike, valid: ArrayLike = True) -> tuple[Transition, jax.Array, jax.Array]:
    """Fold `[n]` consecutive transitions, up to the episode's end or the last `valid` one.

    Returns a transition with their discounted reward, the discount of its bootstrap, and the last position used.
    """
    length = len(window.reward)
    window = window._replace(**{f: jnp.broadcast_to(getattr(window, f), length) for f in ("terminated", "truncated")})
    window = window._replace(reward=widened(window.reward))
    ended, valid = window.ended, jnp.broadcast_to(valid, length)
    used, last, reward, weight = jnp.bool_(True), jnp.int32(0), window.reward[0], jnp.asarray(discount)
    for position in range(1, length):
        used &= ~ended[position - 1] & valid[position]
        reward = jnp.where(used, reward + weight * window.reward[position], reward)
        last, weight = last + used, jnp.where(used, weight * discount, weight)
    first, final = jax.tree.map(lambda x: x[0], window), jax.tree.map(lambda x: entry(jnp.asarray(x), last), window)
    return final._replace(obs=first.obs, action=first.action, reward=reward), weight, last


def sarsa_update(
    q: ArrayLike,
    window: Transition,
    next_action: ArrayLike,
    step_size: ArrayLike,
    discount: ArrayLike,
    valid: ArrayLike = True,
) -> jax.Array:
    """Move the value of the window's first action toward its n-step return.

    `next_action` is the action chosen after the last transition that counts.

    The return is r(0) + ... + discount^(n - 1) r(n - 1) + discount^n q(s', a'), for `[S, A]` q and an `[n]` window.
    """
    t, bootstrap_discount, _ = fold(window, discount, valid)
    return td.sarsa_update(q, t, next_action, step_size, bootstrap_discount)


def td_update(
    v: ArrayLike, window: Transition, step_size: ArrayLike, discount: ArrayLike, valid: ArrayLike = True
) -> jax.Array:
    """Move the value of the window's first state toward its n-step return."""
    t, bootstrap_discount, _ = fold(window, discount, valid)
    return td.td0_update(v, t, step_size, bootstrap_discount)


class Window(NamedTuple):
    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    step_size: Any = None


Update = Callable[[jax.Array, Transition, ArrayLike, jax.Array], jax.Array]
"""From a table, a window of transitions, a step size and flags of those that are valid, the new table."""


class Backlog(NamedTuple):
    """A table, with the last steps, which are waiting for their rewards."""

    table: jax.Array
    window: Window
    """The first `waiting` of these have not had their update."""
    waiting: jax.Array

    @classmethod
    def of(cls, table: jax.Array, n: int, keeps_step_sizes: bool = False) -> "Backlog":
        """With `keeps_step_sizes`, each step is updated by the step size that held when it was taken."""
        dtypes = jnp.int32, jnp.int32, jnp.float32, *[jnp.float32] * keeps_step_sizes
        return cls(table, Window(*(jnp.zeros(n, dtype) for dtype in dtypes)), jnp.int32(0))

    def after(self, t: Transition, step_size: ArrayLike, update: Update) -> "Backlog":
        """With one more step. The first is updated once there are n; at the end of an episode, all are."""
        n, waiting, keeps = len(self.window.obs), self.waiting + 1, self.window.step_size is not None
        positions, is_full = jnp.arange(n), waiting == n
        newest: Any = Window(t.obs, t.action, t.reward, step_size if keeps else None)
        window = select(positions == self.waiting, newest, self.window)

        def first_updated(table: jax.Array, window: Window, steps: jax.Array, is_due: jax.Array) -> jax.Array:
            rest = Transition(*window[:3], jnp.full(n, t.next_obs), (positions == steps - 1) & t.terminated)
            size = jnp.where(is_due, window.step_size[0] if keeps else step_size, 0)
            return update(table, rest, size, positions < steps)

        def all_updated(table: jax.Array) -> jax.Array:
            def later(first: jax.Array, loop: tuple[jax.Array, Window]) -> tuple[jax.Array, Window]:
                table, window = loop
                return first_updated(table, window, waiting - first, first < waiting), _moved_up(window)

            return lax.fori_loop(1, n, later, (table, _moved_up(window)))[0]

        table = when(t.ended, all_updated, first_updated(self.table, window, waiting, is_full | t.ended))
        return Backlog(table, select(is_full, _moved_up(window), window), jnp.where(t.ended, 0, waiting - is_full))


def _moved_up(window: Window) -> Window:
    return jax.tree.map(lambda column: jnp.roll(column, -1), window)
