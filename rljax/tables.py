"""Reading and writing tables, and reducing their short rows, in the forms that XLA compiles best."""

import functools
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rljax import indexing
from rljax.batching import computed_once, on_gpu, on_one_cpu

ILLEGAL = float(np.finfo(np.float32).min)
"""The value of an action that a state does not have. No policy takes an action worth this little."""

_LONGEST_UNROLLED = 12  # up to here, a chain of elementwise operations beats a reduction


def read(table: ArrayLike, *index: ArrayLike) -> jax.Array:
    """`table[index]`, for an index that is in range."""
    table = jnp.asarray(table)
    row = table.shape[len(index) :]
    size = math.prod(row)
    if on_gpu() and _is_one_place(table, index) and 0 < size <= _LONGEST_UNROLLED:
        # Entry by entry, a run's step is the work of one thread, and XLA makes fewer kernels of it.
        first = indexing.flat(table.shape, index) * size
        return jnp.stack([indexing.gather(table.ravel(), (first + i,)) for i in range(size)]).reshape(row)
    if len(index) > 2 and _is_one_place(table, index):  # one number is quicker to look up than three
        table, index = table.reshape(-1, *row), (indexing.flat(table.shape, index),)
    return computed_once(indexing.gather(table, index))


def write(table: ArrayLike, *index: ArrayLike, value: ArrayLike) -> jax.Array:
    """`table` with `value` at one index that is in range."""
    table = jnp.asarray(table)
    value = jnp.asarray(value).astype(table.dtype)
    if on_one_cpu() and _is_one_place(table, index):
        value = jnp.broadcast_to(value, table.shape[len(index) :])
        return indexing.joined_scatter(table, tuple(map(jnp.asarray, index)), value)
    return indexing.scatter(table, index, value)


def _is_one_place(table: jax.Array, index: indexing.Index) -> bool:
    return table.size < indexing.MOST_ENTRIES and not any(map(jnp.ndim, index))


def each(function: Callable[[jax.Array], jax.Array], values: jax.Array) -> jax.Array:
    """An elementwise `function` of one row. A broadcast over a short row stops older XLA from vectorising the batch."""
    return function(values) if len(values) > _LONGEST_UNROLLED else jnp.stack(list(map(function, _columns(values))))


def largest(values: jax.Array) -> jax.Array:
    """The maximum over the last axis."""
    if values.shape[-1] > _LONGEST_UNROLLED:
        return values.max(axis=-1)
    return functools.reduce(jnp.maximum, _columns(values))


def total(values: jax.Array) -> jax.Array:
    """The sum over the last axis."""
    if values.shape[-1] > _LONGEST_UNROLLED:
        return values.sum(axis=-1)
    return functools.reduce(jnp.add, _columns(values))


def entry(values: jax.Array, *index: ArrayLike) -> jax.Array:
    """`values[index]` for a row that has been read already."""
    for position in index:
        values = values[position] if len(values) > _LONGEST_UNROLLED else _chosen(list(values), position)
    return values


def _chosen(options: list[jax.Array], position: ArrayLike) -> jax.Array:
    return functools.reduce(
        lambda found, i: jnp.where(position == i, options[i], found), range(1, len(options)), options[0]
    )


def size_class(num_states: int) -> int:
    """Tables of one class share a batch. Class k holds up to 4**k + 4 states, which is a `staggered` size."""
    return (max(0, num_states - 5).bit_length() + 1) // 2


def staggered(num_states: int) -> int:
    """The next size at which a table of four actions fills an odd number of cache lines.

    At a power of two, the same state of every run in a batch would compete for one set of the cache.
    """
    return num_states + (4 - num_states) % 8


def pick(weights: jax.Array, uniform: jax.Array) -> jax.Array:
    """An index drawn in proportion to `weights`, given a `uniform` number in [0, 1). Never one of weight zero."""
    return pick_at(weights, lambda whole: uniform * whole)


def pick_at(weights: jax.Array, point_below: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """With the `weights` laid end to end, the index of the one that holds `point_below(their sum)`."""
    if weights.shape[-1] > _LONGEST_UNROLLED:
        sums = jnp.cumsum(weights, dtype=weights.dtype)
        return jnp.argmax((sums > point_below(sums[-1])) & (weights > 0)).astype(jnp.int32)
    *partial_sums, whole = itertools.accumulate(_columns(weights))
    point = point_below(whole)
    return sum(((part <= point).astype(jnp.int32) for part in partial_sums), jnp.int32(0))


def _columns(values: jax.Array) -> list[jax.Array]:
    return [values[..., column] for column in range(values.shape[-1])]
