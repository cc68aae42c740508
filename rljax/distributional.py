"""Distributions of returns: probabilities on fixed atoms (Bellemare et al., 2017), or quantiles (Dabney et al., 2018).

The last axis holds the N atoms or quantiles. `reward`, `discount` and `terminated` have the leading axes, or none.
"""

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from rljax.returns import one_step_return
from rljax.tables import widened


def quantile_target(
    next_quantiles: ArrayLike, reward: ArrayLike, discount: ArrayLike, terminated: ArrayLike = False
) -> jax.Array:
    """r + discount * z for each z of `next_quantiles`, `[..., N]`; r alone at a terminal state."""
    reward, discount, terminated = (jnp.asarray(each)[..., None] for each in (reward, discount, terminated))
    return one_step_return(reward, next_quantiles, discount, terminated)


def categorical_target(
    atoms: ArrayLike, next_probs: ArrayLike, reward: ArrayLike, discount: ArrayLike, terminated: ArrayLike = False
) -> jax.Array:
    """The distribution of r + discount * z, with each value shared between its two nearest atoms.

    `atoms` is `[N]`, evenly spaced and rising; `next_probs` and the result are `[..., N]`.
    """
    atoms = widened(atoms)
    moved = jnp.clip(quantile_target(atoms, reward, discount, terminated), atoms[0], atoms[-1])
    places = (moved - atoms[0]) / (atoms[-1] - atoms[0]) * (len(atoms) - 1)
    shares = jnp.maximum(1 - jnp.abs(places[..., None] - jnp.arange(len(atoms))), 0)
    return (widened(next_probs)[..., None] * shares).sum(axis=-2)


def quantile_loss(quantiles: ArrayLike, targets: ArrayLike, huber: float = 1.0) -> jax.Array:
    """The sum over i, and mean over j, of |tau(i) - [error < 0]| * Huber(error), for error = target j - quantile i.

    `quantiles` is `[..., N]`, at tau(i) = (i + 1/2) / N. With `huber=0`, the loss is of the absolute error.
    Huber(x) is x^2 / 2 up to `huber`, and straight from there; it is not divided by `huber`.
    """
    quantiles = widened(quantiles)
    errors = widened(targets)[..., None, :] - quantiles[..., None]
    levels = (jnp.arange(quantiles.shape[-1])[:, None] + 0.5) / quantiles.shape[-1]
    sizes = optax.huber_loss(errors, delta=huber) if huber else jnp.abs(errors)
    return (jnp.abs(levels - (errors < 0)) * sizes).mean(axis=-1).sum(axis=-1)
