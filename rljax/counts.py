"""Visit counts, and the step sizes and exploration that follow from them. `counts` is an `[S, A]` table of n(s, a)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rljax.tables import ILLEGAL, entry, read, total, widened, write

UNTRIED = 1e30
"""The upper bound of an action that has never been taken."""


def visit(counts: ArrayLike, *index: ArrayLike) -> jax.Array:
    """`counts` with one more at `index`."""
    return write(counts, *index, value=entry(read(counts, index[0]), *index[1:]) + 1)


def decayed(value: ArrayLike, visits: ArrayLike, power: ArrayLike) -> jax.Array:
    """value / visits^power. As a step size, power 1 gives the sample average, and any above 0.5 converges.

    >>> round(float(rljax.counts.decayed(1.0, 16, 0.5)), 6)
    0.25
    """
    return jnp.exp(-jnp.log(widened(visits)) * power) * value


def upper_bounds(q: ArrayLike, tries: ArrayLike, weight: ArrayLike) -> jax.Array:
    """UCB, for one state's `[A]` values and counts: q + weight * sqrt(ln n(s) / n(s, a)), with untried actions first.

    n(s) counts the present visit.
    """
    q, tries = widened(q), widened(tries)
    bonus = weight * jnp.sqrt(jnp.log(total(tries) + 1) / jnp.maximum(tries, 1))
    return jnp.where((tries == 0) & (q > ILLEGAL), UNTRIED, q + bonus)
