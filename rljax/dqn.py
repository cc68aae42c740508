"""DQN's target, loss and gradient step, for a batch of transitions and any network.

`apply(params, obs)` gives `[batch, A]` values. Pass `params` as `target_params` to go without a target network.
"""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from rljax import policies
from rljax.base.transition import Transition
from rljax.returns import one_step_return
from rljax.tables import chosen, largest

Apply = Callable[[Any, Any], jax.Array]


def targets(
    params: Any, target_params: Any, apply: Apply, batch: Transition, discount: ArrayLike, double: bool = False
) -> jax.Array:
    """y = r + discount * max q(x', .), or r at a terminal state. With `double`, `params` choose the action.

    `batch` is a `Transition` with a leading axis, and `apply(params, x)` gives `[batch, A]` values. y is `[batch]`.
    """
    params, target_params = jax.lax.stop_gradient((params, target_params))
    choosing = apply(params, batch.next_obs) if double else None
    return targets_from(apply(target_params, batch.next_obs), batch, discount, choosing)


def targets_from(next_q: jax.Array, batch: Transition, discount: ArrayLike, choosing: Any = None) -> jax.Array:
    """`targets`, from the `[batch, A]` values of the successors, and any others that do the `choosing` among them."""
    next_value = largest(next_q) if choosing is None else policies.v_from_q(next_q, policies.greedy_probs(choosing))
    return one_step_return(batch.reward, next_value, discount, batch.terminated)


def loss(
    params: Any,
    target_params: Any,
    apply: Apply,
    batch: Transition,
    discount: ArrayLike,
    *,
    double: bool = False,
    huber: bool = False,
    weights: ArrayLike = 1.0,
) -> tuple[jax.Array, jax.Array]:
    """The mean of (y - q(x, a))^2, or of its Huber loss, and the `[batch]` errors y - q(x, a)."""
    q = apply(params, batch.obs)
    y = targets(params, target_params, apply, batch, discount, double)
    chex.assert_equal_shape([y, jnp.asarray(batch.action)])
    errors = y - chosen(q, batch.action)
    losses = weights * (optax.huber_loss(errors) if huber else errors**2)
    chex.assert_shape(losses, (len(q),))
    return losses.mean(), errors


def update(
    params: Any,
    target_params: Any,
    opt_state: Any,
    apply: Apply,
    optimizer: optax.GradientTransformation,
    batch: Transition,
    discount: ArrayLike,
    **options: Any,
) -> tuple[Any, Any, jax.Array, jax.Array]:
    """One gradient step on `loss`, which takes the `options`. Returns params, opt_state, the loss and the errors."""
    (value, errors), grads = jax.value_and_grad(loss, has_aux=True)(
        params, target_params, apply, batch, discount, **options
    )
    changes, opt_state = optimizer.update(grads, opt_state, params)
    return optax.apply_updates(params, changes), opt_state, value, errors
