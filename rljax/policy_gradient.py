"""Updates of a tabular softmax policy, whose `preferences` are `[S, A]`."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rljax import policies, td
from rljax.batching import after, computed_once
from rljax.monte_carlo import EpisodicTable
from rljax.tables import read, write
from rljax.transition import Transition


def score(preferences: jax.Array, action: ArrayLike) -> jax.Array:
    """The gradient of log pi(action) with respect to one state's `preferences`."""
    return (jnp.arange(len(preferences)) == action) - policies.softmax_probs(preferences)


def reinforce_update(
    preferences: EpisodicTable, baseline: EpisodicTable, t: Transition, step_size: ArrayLike, discount: ArrayLike
) -> EpisodicTable:
    """When the episode ends, preferences += step_size * (G - baseline(s)) * score for each of its steps.

    For the gradient of the discounted return, multiply `step_size` by discount ** (steps since the episode began).
    """
    direction = computed_once(step_size * score(preferences.row(t.obs), t.action))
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
    row = read(preferences, t.obs)
    value = read(v, after(row, t.obs))
    error = computed_once(td.td_error(value, read(v, after(value, t.next_obs)), t, discount))
    preferences = td.nudge(preferences, t.obs, by=step_size * error * score(row, t.action))
    return preferences, write(v, after(read(preferences, 0, 0), t.obs), value=value + value_step_size * error)
