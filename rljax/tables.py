"""Reading and writing tables, and reducing their rows. An index that is out of range never leaves its own table."""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rljax.compiler.access import gather

ILLEGAL = float(np.finfo(np.float32).min)
"""The value of an action that a state does not have. No policy takes an action worth this little."""

_SHORT_ROW = 12  # up to here, a row is taken entry by entry, in one order on any device


def read(table: ArrayLike, *index: ArrayLike) -> jax.Array:
    """`table[index]`."""
    return gather(jnp.asarray(table), _unsigned(index))


def write(table: ArrayLike, *index: ArrayLike, value: ArrayLike) -> jax.Array:
    """`table` with `value` at one index."""
    table = jnp.asarray(table)
    return table.at[_unsigned(index)].set(jnp.asarray(value).astype(table.dtype), mode="drop")


def _unsigned(index: tuple[ArrayLike, ...]) -> tuple[jax.Array, ...]:
    return tuple(jnp.asarray(part).astype(jnp.uint32) for part in index)  # so -1 is out of range, and not the last


def widened(values: ArrayLike) -> jax.Array:
    """As floats of at least 32 bits. In 16, a discount of 0.99 is 0.988, and a long sum stalls."""
    values = jnp.asarray(values)
    return values if values.dtype in (jnp.float32, jnp.float64) else values.astype(jnp.float32)


def largest(values: jax.Array) -> jax.Array:
    """The maximum over the last axis."""
    return values.max(axis=-1) if values.shape[-1] > _SHORT_ROW else functools.reduce(jnp.maximum, _columns(values))


def total(values: jax.Array) -> jax.Array:
    """The sum over the last axis."""
    return values.sum(axis=-1) if values.shape[-1] > _SHORT_ROW else functools.reduce(jnp.add, _columns(values))


def entry(values: jax.Array, *index: ArrayLike) -> jax.Array:
    """`values[index]` for a row that has been read already."""
    for position in index:
        values = read(values, position) if len(values) > _SHORT_ROW else _selected(list(values), position)
    return values


def chosen(values: jax.Array, actions: ArrayLike) -> jax.Array:
    """For each of `actions`, its entry along the next axis of `values`. Its gradient needs no scatter."""
    values = jnp.moveaxis(values, jnp.ndim(actions), -1)
    actions = jnp.reshape(actions, jnp.shape(actions) + (1,) * (values.ndim - jnp.ndim(actions)))
    return total(jnp.where(actions == jnp.arange(values.shape[-1]), values, 0))


def _selected(options: list[jax.Array], position: ArrayLike) -> jax.Array:
    found = options[0]
    for number, option in enumerate(options[1:], 1):
        found = jnp.where(position == number, option, found)
    return found


def size_class(num_states: int) -> int:
    """Tables of one class share a batch. Class k holds up to 4**k + 4 states."""
    return (max(0, num_states - 5).bit_length() + 1) // 2


def pick(weights: jax.Array, uniform: jax.Array) -> jax.Array:
    """An index drawn in proportion to `weights`, given a `uniform` number in [0, 1). Never one of weight zero."""
    return pick_at(weights, lambda whole: uniform * whole)


def pick_at(weights: jax.Array, point_below: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """With the `weights` laid end to end, the index of the one that holds `point_below(their sum)`."""
    if weights.shape[-1] > _SHORT_ROW:
        sums = jnp.cumsum(weights, dtype=weights.dtype)
        return jnp.argmax((sums > point_below(sums[-1])) & (weights > 0)).astype(jnp.int32)
    *partial_sums, whole = itertools.accumulate(_columns(weights))
    point = point_below(whole)
    return sum(((part <= point).astype(jnp.int32) for part in partial_sums), jnp.int32(0))


def _columns(values: jax.Array) -> list[jax.Array]:
    return [values[..., column] for column in range(values.shape[-1])]
