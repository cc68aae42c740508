"""Tile coding: several offset grids over a box, with a point in one tile of each. Values are sums of weights."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rljax.base.errors import UsageError
from rljax.tables import entry, read, write

_MIX = np.uint32(0x9E3779B1)


def num_features(dimensions: int, tilings: int, tiles: int, most: int = 2**16) -> int:
    """The rows of weights that `active` can name. An offset grid needs one more tile along each side."""
    return min(most, tilings * (tiles + 1) ** dimensions)


def active(
    point: ArrayLike, low: ArrayLike, high: ArrayLike, tilings: int = 8, tiles: int = 8, most: int = 2**16
) -> jax.Array:
    """The `[tilings]` features of a `[D]` point: its tile in each grid. A point outside the box counts as on its edge.

    Grid k is moved by k * (1, 3, 5, ...) / tilings of a tile. Where there are over `most` tiles, each
    grid's are hashed into its share of them.

    >>> rljax.tiles.active([0.3], 0, 1, tilings=2, tiles=2).tolist()
    [0, 4]
    """
    if not all(isinstance(end, jax.core.Tracer) or np.isfinite(np.asarray(end)).all() for end in (low, high)):
        raise UsageError("tiles need finite bounds; give the range in which the points mostly lie")
    low, high = jnp.asarray(low, jnp.float32), jnp.asarray(high, jnp.float32)
    point, slices = jnp.asarray(point, jnp.float32).ravel(), tilings * tiles
    scale = slices / jnp.where(high > low, high - low, jnp.inf)
    places = jnp.clip((point - low) * scale, 0, slices - 1).astype(jnp.int32).astype(jnp.uint32)
    is_hashed = num_features(len(point), tilings, tiles, most + 1) > most

    def tile(grid: int) -> jax.Array:
        number = jnp.uint32(grid)
        for axis, place in enumerate(places):
            along = (place + grid * (2 * axis + 1) % tilings) // tilings
            number = _mixed(_mixed(number + 1) ^ along) if is_hashed else number * (tiles + 1) + along
        return grid * (most // tilings) + number % (most // tilings) if is_hashed else number

    return jnp.stack([tile(grid) for grid in range(tilings)]).astype(jnp.int32)


def values(weights: ArrayLike, features: jax.Array) -> jax.Array:
    """The sum of the features' rows of `[features, A]` weights."""
    return functools.reduce(jnp.add, [read(weights, feature) for feature in features])


def nudge(weights: ArrayLike, features: jax.Array, action: ArrayLike, by: ArrayLike) -> jax.Array:
    """`weights`, with `by` shared equally among distinct features, so that the action's value moves by that much."""
    moved = [entry(read(weights, feature), action) + by / len(features) for feature in features]
    for feature, weight in zip(features, moved, strict=True):
        weights = write(weights, feature, action, value=weight)
    return jnp.asarray(weights)


def _mixed(word: jax.Array) -> jax.Array:
    return (word * _MIX) ^ ((word * _MIX) >> 15)
