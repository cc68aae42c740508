"""n-step returns: several transitions folded into one."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rljax import td
from rljax.base.transition import Transition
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
    """
    t, bootstrap_discount, _ = fold(window, discount, valid)
    return td.sarsa_update(q, t, next_action, step_size, bootstrap_discount)
