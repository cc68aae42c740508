"""Returns of a sequence of rewards."""

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from rljax.base.errors import UsageError
from rljax.tables import widened


def discounted_returns(
    rewards: ArrayLike, discount: ArrayLike, terminated: ArrayLike = False, bootstrap: ArrayLike = 0.0
) -> jax.Array:
    """G(t) = r(t) + discount * G(t + 1) for every step of `rewards`, `[T]`.

    Nothing flows back across a step that `terminated`. `bootstrap` is the value of what follows the last step.

    >>> rljax.returns.discounted_returns(jnp.array([1.0, 2.0, 4.0]), 0.5).tolist()
    [3.0, 4.0, 4.0]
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


def lambda_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    discount: ArrayLike,
    trace_decay: ArrayLike,
    terminated: ArrayLike = False,
    truncated: ArrayLike = False,
) -> jax.Array:
    """G(t) = r(t) + discount * ((1 - lambda) v(s') + lambda G(t + 1)), for `[T]` or `[T, B]` steps.

    `next_values` are of the steps' real successors. The other arguments are one value, or one for each step. After a
    step that `terminated` nothing counts; after the last step, or one that was `truncated`, its next value does.

    >>> rljax.returns.lambda_returns(jnp.array([1.0, 1.0]), jnp.array([4.0, 2.0]), 1.0, 0.5).tolist()
    [4.5, 3.0]
    """
    rewards, next_values = widened(rewards), widened(next_values)
    _check_shapes(rewards, next_values=next_values)
    discount, decay, terminated, truncated = (
        _by_step(x, rewards) for x in (discount, trace_decay, terminated, truncated)
    )
    decay = jnp.where(truncated, 0, decay).at[-1:].set(0)

    def earlier(later: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        reward, next_value, discount, decay, terminated = step
        value = one_step_return(reward, (1 - decay) * next_value + decay * later, discount, terminated)
        return (value.astype(later.dtype),) * 2

    nothing = jnp.zeros(rewards.shape[1:], jnp.result_type(rewards, next_values))
    return lax.scan(earlier, nothing, (rewards, next_values, discount, decay, terminated), reverse=True)[1]


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    discount: ArrayLike,
    trace_decay: ArrayLike,
    terminated: ArrayLike = False,
    truncated: ArrayLike = False,
) -> jax.Array:
    """Generalised advantages (Schulman et al., 2016): A(t) = error(t) + discount * lambda * A(t + 1).

    error(t) = r(t) + discount * v(s') - v(s), and the sum stops at an episode's end. Shapes are as in `lambda_returns`.
    """
    rewards, values, next_values = widened(rewards), widened(values), widened(next_values)
    _check_shapes(rewards, values=values, next_values=next_values)
    discount, decay, terminated, truncated = (
        _by_step(x, rewards) for x in (discount, trace_decay, terminated, truncated)
    )
    errors = one_step_return(rewards, next_values, discount, terminated) - values
    return lambda_returns(errors, jnp.zeros_like(errors), discount, decay, terminated, truncated)


def _check_shapes(rewards: jax.Array, **others: jax.Array) -> None:
    for name, array in others.items():
        if array.shape != rewards.shape:
            raise UsageError(f"{name} has shape {array.shape}; it needs one for each of the rewards, {rewards.shape}")


def _by_step(given: ArrayLike, rewards: jax.Array) -> jax.Array:
    """A `[T]` array goes along time, also beside `[T, B]` rewards."""
    given = jnp.asarray(given)
    chex.assert_shape(given, rewards.shape[: given.ndim])
    return jnp.broadcast_to(given.reshape(given.shape + (1,) * (rewards.ndim - given.ndim)), rewards.shape)
