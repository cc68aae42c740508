"""Returns of a sequence of rewards."""

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from rljax.tables import widened


def discounted_returns(
    rewards: ArrayLike, discount: ArrayLike, terminated: ArrayLike = False, bootstrap: ArrayLike = 0.0
) -> jax.Array:
    """G(t) = r(t) + discount * G(t + 1) for every step of `rewards`, `[T]`.

    Nothing flows back across a step that `terminated`. `bootstrap` is the value of what follows the last step.
    """
    rewards = widened(rewards)
    chex.assert_rank([rewards, discount, bootstrap], [1, 0, 0])

    def earlier(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        value = one_step_return(step[0], later, discount, step[1]).astype(later.dtype)
        return value, value

    steps = rewards, jnp.broadcast_to(jnp.asarray(terminated), rewards.shape)
    return lax.scan(earlier, jnp.asarray(bootstrap, rewards.dtype), steps, reverse=True)[1]


def discounted_return(rewards: ArrayLike, discount: ArrayLike) -> jax.Array:
    """The return of one whole episode, from its first step."""
    return discounted_returns(rewards, discount)[:1].sum()


def one_step_return(reward: ArrayLike, next_value: ArrayLike, discount: ArrayLike, terminated: ArrayLike) -> jax.Array:
    """r + discount * next_value, or r alone at a terminal state."""
    return jnp.where(terminated, 0, widened(next_value)) * discount + reward
