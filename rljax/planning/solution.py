"""What the solvers return, and the loop of backups that they share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from rljax.planning.backups import Lookahead, fold

MAX_ITERATIONS = 100_000
_BACKUPS_PER_CHECK = 8


class Solution(NamedTuple):
    """Use it only if `converged`."""

    v: Any
    q: Any
    """-inf for an action that a state lacks."""
    policy: Any
    """`[S, A]` probabilities: the policy that was evaluated, or equal shares for optimal actions, any choice
    among which is an optimal policy."""
    start_value: Any
    converged: Any
    """The error is below 1e-4 of the largest value, or 1e-7 in float64."""
    iterations: Any


def resolution(dtype: Any) -> float:
    """The relative change of a value that counts as none."""
    return 1e-14 if dtype == jnp.float64 else float(jnp.finfo(dtype).eps)


def back_up_until_settled(
    look: Lookahead, v: jax.Array, max_iterations: ArrayLike, tolerance: ArrayLike | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Repeat v = max q(v). Returns v, whether it settled, and the number of backups."""
    tolerance = resolution(v.dtype) if tolerance is None else tolerance
    # Each state is judged against its own size, so that a far state with a tiny value gets its policy right too.
    rewards = fold(jnp.maximum, jnp.where(jnp.isfinite(look.reward), jnp.abs(look.reward), 0))

    def backup(_: Any, v: jax.Array) -> jax.Array:
        return fold(jnp.maximum, look.q(v))

    def several(loop: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        before = lax.fori_loop(1, _BACKUPS_PER_CHECK, backup, loop[0])
        after = backup(None, before)
        settled = (after == before) | (jnp.abs(after - before) <= tolerance * (jnp.abs(before) + rewards))
        return after, jnp.all(settled), loop[2] + _BACKUPS_PER_CHECK

    return lax.while_loop(
        lambda loop: ~loop[1] & (loop[2] < max_iterations), several, (v, jnp.bool_(False), jnp.int32(0))
    )
