"""Which actions are best, and whether values can be trusted, once rounding is counted."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from rljax.planning.backups import Lookahead, fixed_point, fold

_ROUNDABOUT, _NEVER = 2**24, 2**30  # hops


def allowed_error(dtype: Any) -> float:
    """The error that a converged solution may have, as a share of its largest value."""
    return 1e-7 if dtype == jnp.float64 else 1e-4


def best_actions(look: Lookahead, v: jax.Array) -> jax.Array:
    """`[A, S]` flags of the actions that rounding cannot tell from the best."""
    q = look.q(v)
    return (q + _tie(v.dtype) * _sizes(look, v) >= fold(jnp.maximum, q)) & (look.reward > -jnp.inf)


def without_stalling(look: Lookahead, v: jax.Array, best: jax.Array) -> jax.Array:
    """Where one of the `best` actions gets no nearer to the state's worth, only those that head for an end.

    Such an action loses nothing at discount 1, or too little to see far from a goal, yet for ever it loses all.
    """
    level = jnp.abs(look.ahead(v) - v) <= 2 * _tie(v.dtype) * jnp.abs(v)
    stalls = fold(jnp.logical_or, best & ~look.terminates & fold(jnp.logical_and, level | (look.weight == 0)))
    exits, moving = best & look.terminates & (v != 0), ~stalls & (v != 0)
    needed = jnp.any(stalls & (exits | (best & look.may_enter(moving))))

    def hops_after(hops: jax.Array) -> jax.Array:
        onward = fold(jnp.minimum, jnp.where(look.weight > 0, look.ahead(hops), _NEVER))
        return jnp.where(exits, 0, jnp.where(best, onward + 1, _NEVER))

    # Where no end is in reach, the nearest state that has a worth and does not stall will do.
    hops = jnp.where(moving, _ROUNDABOUT, _NEVER).astype(jnp.int32)
    hops = fixed_point(lambda hops: jnp.minimum(hops, fold(jnp.minimum, hops_after(hops))), hops, needed)
    drift = fold(jnp.add, look.weight * jnp.sign(hops - look.ahead(hops)))
    merit = jnp.where(hops_after(hops) <= hops, jnp.where(exits, look.leak, drift), -jnp.inf)
    heading = merit >= fold(jnp.maximum, merit) - _tie(v.dtype)
    return best & (heading | ~(needed & stalls & (hops < _NEVER)))


def is_accurate(look: Lookahead, v: jax.Array, actions: jax.Array, max_iterations: ArrayLike) -> jax.Array:
    """Whether `v` is the value of every policy of the flagged `actions`, to within `allowed_error`.

    Each step may be off by its residual and its rounding, and those add up for as long as the episode lasts.
    """
    look, v = lax.stop_gradient((look, v))
    sizes = jnp.where(actions & jnp.isfinite(v), _sizes(look, v), 0)
    slack = jnp.where(sizes > 0, jnp.abs(look.q(v) - v) + jnp.finfo(v.dtype).eps / 4 * sizes, 0)
    allowed, counted = allowed_error(v.dtype) * sizes.max(), sizes > 0

    def further(reward: jax.Array, ahead: jax.Array) -> jax.Array:
        return fold(jnp.maximum, jnp.where(counted, look._replace(reward=reward).q(ahead), 0))

    def longer(loop: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        error, surviving, steps = loop
        return further(slack, error), further(jnp.zeros_like(slack), surviving), steps + 1

    def is_proven(error: jax.Array, surviving: jax.Array) -> jax.Array:
        return (surviving.max() < 1) & (error.max() <= allowed * (1 - surviving.max()))

    def is_open(loop: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        error, surviving, steps = loop
        return ~is_proven(error, surviving) & (error.max() <= allowed) & (steps < max_iterations)

    return is_proven(*lax.while_loop(is_open, longer, (jnp.zeros_like(v), jnp.ones_like(v), jnp.int32(0)))[:2])


def _tie(dtype: Any) -> float:
    return 1e-12 if dtype == jnp.float64 else 1e-6


def _sizes(look: Lookahead, v: jax.Array) -> jax.Array:
    """`[A, S]`: the size of the terms of each action value, or 0 if it is infinite."""
    sizes = look._replace(reward=jnp.abs(look.reward)).q(jnp.abs(v))
    return jnp.where(jnp.isfinite(sizes), sizes, 0)
