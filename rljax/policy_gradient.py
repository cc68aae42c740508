"""Policy gradients: updates of a tabular softmax policy, whose `preferences` are `[S, A]`, and PPO's loss."""

import math

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rljax import policies, td
from rljax.base.errors import check_made_by
from rljax.base.transition import Transition
from rljax.compiler.access import reads_first
from rljax.monte_carlo import EpisodicTable
from rljax.tables import chosen, largest, read, total, widened


def score(preferences: jax.Array, action: ArrayLike) -> jax.Array:
    """The gradient of log pi(action) with respect to one state's `preferences`.

    Under a softmax of `[A]` preferences, it is one_hot(action) - pi.
    """
    return (jnp.arange(len(preferences)) == action) - policies.softmax_probs(preferences)


@reads_first
def reinforce_update(
    preferences: EpisodicTable, baseline: EpisodicTable, t: Transition, step_size: ArrayLike, discount: ArrayLike
) -> EpisodicTable:
    """When the episode ends, preferences += step_size * (G - baseline(s)) * score for each of its steps.

    For the gradient of the discounted return, multiply `step_size` by discount ** (steps since the episode began).
    """
    check_made_by(EpisodicTable, preferences=preferences, baseline=baseline)
    direction = step_size * score(preferences.row(t.obs), t.action)
    offset = -baseline.row(t.obs) * direction
    return preferences.visit(t, baseline.row(t.next_obs), discount, keep=1, add=offset, weight=direction)


@reads_first
def actor_critic_update(
    preferences: ArrayLike,
    v: ArrayLike,
    t: Transition,
    step_size: ArrayLike,
    value_step_size: ArrayLike,
    discount: ArrayLike,
) -> tuple[jax.Array, jax.Array]:
    """preferences += step_size * error * score, and v(s) += value_step_size * error, for the TD(0) error.

    `preferences` is `[S, A]` and `v` is `[S]`; it returns both.
    """
    error = td.td0_error(v, t, discount)
    direction = score(read(preferences, t.obs), t.action)
    return td.nudge(preferences, t.obs, by=step_size * error * direction), td.nudge(
        v, t.obs, by=value_step_size * error
    )


def ppo_loss(log_probs: ArrayLike, old_log_probs: ArrayLike, advantages: ArrayLike, clip: ArrayLike = 0.2) -> jax.Array:
    """The mean of -min(ratio * A, clip(ratio, 1 - clip, 1 + clip) * A), where ratio = pi(a | s) / old pi(a | s).

    The three arrays are `[T]` or `[T, B]`. Only `log_probs` should depend on what is being trained.
    """
    log_probs, old_log_probs, advantages = widened(log_probs), widened(old_log_probs), widened(advantages)
    chex.assert_equal_shape([log_probs, old_log_probs, advantages])
    ratio = jnp.exp(log_probs - old_log_probs)
    return -jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - clip, 1 + clip) * advantages).mean()


def softmax_terms(logits: ArrayLike, action: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """log pi(action) and the entropy, for `[..., A]` logits. A logit of `-inf` rules its action out."""
    logits = widened(logits)
    shifted = jnp.maximum(logits - jax.lax.stop_gradient(largest(logits))[..., None], -1e4)
    weights = jnp.exp(shifted)
    log_sum = jnp.log(total(weights))
    return chosen(shifted, action) - log_sum, log_sum - total(weights * shifted) / total(weights)


def normal_terms(mean: ArrayLike, log_std: ArrayLike, action: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """The log density of `action` and the entropy, for independent normal numbers along the last axis."""
    mean, log_std, action = jnp.broadcast_arrays(widened(mean), widened(log_std), widened(action))
    log_width = total(log_std + math.log(2 * math.pi) / 2)
    return -total(((action - mean) * jnp.exp(-log_std)) ** 2) / 2 - log_width, log_width + mean.shape[-1] / 2
