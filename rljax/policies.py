"""Policies over action values: to sample from, for one state, and as probabilities, for any leading axes.

Ties are broken uniformly at random. An action whose value is `-inf` does not exist, and is never taken.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rljax.compiler import keys
from rljax.tables import ILLEGAL, largest, pick, total, widened

_LEAST_LEGAL = float(np.nextafter(np.float32(ILLEGAL), np.float32(0)))
NO_PROBABILITIES = 2**30
"""Stands for the action of an exploration rule that gave none. It stops the sweep, as any action out of range does."""


def greedy(key: jax.Array, q: ArrayLike) -> jax.Array:
    """One of the best actions in `q`, `[A]`."""
    return sample(key, _is_best(widened(q)))


def epsilon_greedy(key: jax.Array, q: ArrayLike, epsilon: ArrayLike) -> jax.Array:
    """With probability `epsilon` any action, the best included; otherwise one of the best."""
    q = widened(q)
    chex.assert_rank([q, epsilon], [1, 0])
    word = keys.word(key)
    least = jnp.where(keys.unit(word) < epsilon, _LEAST_LEGAL, largest(q))
    return pick(jnp.where(q >= least, jnp.float32(1), 0), keys.second_unit(word))


def softmax(key: jax.Array, q: ArrayLike, temperature: ArrayLike = 1.0) -> jax.Array:
    """An action with probability in proportion to exp(q / temperature)."""
    return sample(key, _softmax_weights(widened(q), temperature))


def sample(key: jax.Array, probs: ArrayLike) -> jax.Array:
    """An action drawn in proportion to `probs`, `[A]`."""
    chex.assert_rank(jnp.asarray(probs), 1)
    return pick(jnp.asarray(probs, jnp.float32), keys.unit(keys.word(key)))


def greedy_probs(q: ArrayLike) -> jax.Array:
    """Equal probability for each of the best actions."""
    return normalised(_is_best(widened(q)))


def epsilon_greedy_probs(q: ArrayLike, epsilon: ArrayLike) -> jax.Array:
    """The probabilities that `epsilon_greedy` samples from.

    epsilon / A for each of the `[..., A]` actions, and the rest shared among the best.

    >>> rljax.policies.epsilon_greedy_probs(jnp.array([1.0, 3.0, 3.0, 0.0]), 0.5).tolist()
    [0.125, 0.375, 0.375, 0.125]
    """
    return epsilon * normalised(widened(q) > ILLEGAL) + (1 - epsilon) * greedy_probs(q)


def softmax_probs(q: ArrayLike, temperature: ArrayLike = 1.0) -> jax.Array:
    """The probabilities that `softmax` samples from."""
    return normalised(_softmax_weights(widened(q), temperature))


def v_from_q(q: ArrayLike, probs: ArrayLike) -> jax.Array:
    """v(s) = sum over a of pi(a | s) q(s, a)."""
    q, probs = widened(q), widened(probs)
    chex.assert_equal_shape([q, probs])
    return total(probs * jnp.where((probs == 0) & jnp.isinf(q), 0, q))


def normalised(weights: jax.Array) -> jax.Array:
    """Weights or flags over the last axis, as probabilities."""
    weights = weights.astype(jnp.result_type(weights, float))
    return weights / total(weights)[..., None]


def _is_best(q: jax.Array) -> jax.Array:
    return q == largest(q)[..., None]


def _softmax_weights(q: jax.Array, temperature: ArrayLike) -> jax.Array:
    gaps = q - jax.lax.stop_gradient(largest(q))[..., None]
    absent = gaps < ILLEGAL / 2  # kept out of the division, whose derivative would be NaN
    return jnp.where(absent, 0, jnp.exp(jnp.where(absent, 0, gaps) / temperature))
