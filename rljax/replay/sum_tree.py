"""A tree of sums, to draw an index in proportion to its weight in logarithmic time."""

import jax
import jax.numpy as jnp

from rljax.compiler import keys
from rljax.compiler.xla.hints import computed_once
from rljax.tables import pick, read, total, write

_FANOUT = 12
Tree = tuple[jax.Array, ...]
"""Levels of shape `[nodes, fanout]`, leaves first."""


def init(size: int) -> Tree:
    """A tree of `size` zero weights."""
    nodes = -(-size // _FANOUT)
    level = jnp.zeros((nodes, _FANOUT), jnp.float32)
    return (level,) if nodes == 1 else (level, *init(nodes))


def weights(tree: Tree, indices: jax.Array) -> jax.Array:
    """The weights at `indices`."""
    return read(tree[0], *divmod(indices.astype(jnp.uint32), _FANOUT))


def assign(tree: Tree, indices: jax.Array, values: jax.Array) -> Tree:
    """The tree with new weights at `indices`. Each sum is made afresh from its children, so none drifts."""
    levels, nodes = [], indices.astype(jnp.uint32)
    for level in tree:
        nodes, places = divmod(nodes, _FANOUT)
        levels.append(write(level, nodes, places, value=values))
        values = total(read(levels[-1], nodes))
    return tuple(levels)


def draw(key: jax.Array, tree: Tree, number: int) -> jax.Array:
    """`number` indices, with replacement. Never one of weight zero."""
    nodes = jnp.zeros(number, jnp.int32)
    for level, uniform in zip(tree[::-1], keys.unit(keys.words(key, (len(tree), number))), strict=True):
        # Or XLA would redo each level's search for every child of the next.
        nodes = computed_once(nodes * _FANOUT + jax.vmap(pick)(computed_once(read(level, nodes)), uniform))
    return nodes
