"""Updates of a tabular softmax policy, whose `preferences` are `[S, A]`."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rljax import policies, td
from rljax.base.transition import Transition
from rljax.monte_carlo import EpisodicTable
from rljax.tables import read


def score(preferences: jax.Array, action: ArrayLike) -> jax.Array:
    """The gradient of log pi(action) with respect to one state's `preferences`."""
    return (jnp.arange(len(preferences)) == action) - policies.softmax_probs(preferences)


def reinforce_update(
    preferences: EpisodicTable, baseline: EpisodicTable, t: Transition, step_size: ArrayLike, discount: ArrayLike
) -> EpisodicTable:
    """When the episode ends, preferences += step_size * (G - baseline(s)) * score for each of its steps.

    For the gradient of the discounted return, multiply `step_size` by discount ** (steps since the episode began).
    """
    direction = step_size * score(preferences.row(t.obs), t.action)
    offset = -baseline.row(t.obs) * direction
    return preferences.visit(t, baseline.row(t.next_obs), discount, keep=1, add=offset, weight=direction)


def actor_critic_update(
    preferences: ArrayLike,
    v: ArrayLike,
    t: Transition,
    step_size: ArrayLike,
    value_step_size: ArrayLike,
    discount: ArrayLike,
) -> tuple[jax.Array, jax.Array]:
    """preferences += step_size * error * score, and v(s) += value_step_size * error, for the TD(0) error."""
    error = td.td0_error(v, t, discount)
    direction = score(read(preferences, t.obs), t.action)
    return td.nudge(preferences, t.obs, by=step_size * error * direction), td.nudge(
        v, t.obs, by=value_step_size * error
    )
