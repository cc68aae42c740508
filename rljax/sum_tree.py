"""A tree of sums, to draw an index in proportion to its weight in logarithmic time."""

import jax
import jax.numpy as jnp

from rljax import keys
from rljax.tables import pick, total

_FANOUT = 8
Tree = tuple[jax.Array, ...]
"""Levels of shape `[nodes, fanout]`, leaves first."""


def init(size: int) -> Tree:
    """A tree of `size` zero weights."""
    nodes = -(-size // _FANOUT)
    level = jnp.zeros((nodes, _FANOUT), jnp.float32)
    return (level,) if nodes == 1 else (level, *init(nodes))


def weights(tree: Tree, indices: jax.Array) -> jax.Array:
    """The weights at `indices`."""
    return tree[0].reshape(-1)[indices]


def assign(tree: Tree, indices: jax.Array, values: jax.Array) -> Tree:
    """The tree with new weights at `indices`. Each sum is made afresh from its children, so none drifts."""
    levels = []
    for level in tree:
        levels.append(level.reshape(-1).at[indices].set(values).reshape(level.shape))
        indices = indices // _FANOUT
        values = total(levels[-1][indices])
    return tuple(levels)


def draw(key: jax.Array, tree: Tree, number: int) -> jax.Array:
    """`number` indices, with replacement. Never one of weight zero."""
    nodes = jnp.zeros(number, jnp.int32)
    for level, uniform in zip(tree[::-1], keys.unit(keys.words(key, (len(tree), number))), strict=True):
        nodes = nodes * _FANOUT + jax.vmap(pick)(level[nodes], uniform)
    return nodes
