"""A ring buffer over any pytree, as pure functions. Inside `scan`, or with a donated buffer, it updates in place."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from rljax.base.errors import UsageError
from rljax.compiler import keys
from rljax.replay import sum_tree
from rljax.settings import checked, count

MAX_CAPACITY = 2**30
_PRIORITY_RANGE = (1e-20, 1e20)  # above zero so that a stored item can be drawn, and small enough to sum


class Buffer(struct.PyTreeNode):
    """Leaves of one dtype lie side by side in one array, so that an item costs one write and one cache miss."""

    storage: dict[str, jax.Array]
    cursor: jax.Array
    """The slot that the next item takes."""
    size: jax.Array
    """How many slots hold an item."""
    priorities: sum_tree.Tree | None
    top_priority: jax.Array | None
    capacity: int = struct.field(pytree_node=False)
    structure: Any = struct.field(pytree_node=False)
    leaves: tuple[tuple[tuple[int, ...], str], ...] = struct.field(pytree_node=False)
    """The shape and dtype of each leaf of one item."""


def init(example: Any, capacity: int, *, prioritised: bool = False) -> Buffer:
    """An empty buffer for `capacity` items with the structure, shapes and dtypes of `example`.

    >>> buffer = rljax.replay.add(rljax.replay.init({"x": 0.0}, capacity=100), {"x": jnp.array([2.0, 3.0])})
    >>> sorted(set(rljax.replay.sample(jax.random.key(0), buffer, 32)["x"].tolist()))
    [2.0, 3.0]
    """
    capacity = checked("capacity", capacity, count(1, MAX_CAPACITY))
    parts, structure = jax.tree.flatten(example)
    if not parts:
        raise UsageError("the example item holds no arrays")
    leaves = tuple((jnp.shape(part), jnp.result_type(part).name) for part in parts)
    widths = {dtype: sum(math.prod(shape) for shape, other in leaves if other == dtype) for _, dtype in leaves}
    storage = {dtype: jnp.zeros((capacity, width), dtype) for dtype, width in widths.items()}
    tree, top = (sum_tree.init(capacity), jnp.float32(1)) if prioritised else (None, None)
    return Buffer(storage, jnp.int32(0), jnp.int32(0), tree, top, capacity, structure, leaves)


def add(buffer: Buffer, items: Any) -> Buffer:
    """Store `items`, which have a leading axis, over the oldest ones. They get the highest priority yet seen."""
    parts = _checked_parts(buffer, items)
    number = len(parts[0])
    slots = _wrapped(buffer, buffer.cursor + jnp.arange(number, dtype=jnp.int32))
    storage = {}
    for dtype, stored in buffer.storage.items():
        rows = jnp.hstack([p.reshape(number, math.prod(p.shape[1:])) for p in parts if p.dtype.name == dtype])
        storage[dtype] = stored.at[slots.astype(jnp.uint32)].set(rows, mode="promise_in_bounds")
    size = jnp.minimum(buffer.size, buffer.capacity - number) + number
    buffer = buffer.replace(storage=storage, cursor=_wrapped(buffer, buffer.cursor + number), size=size)
    if buffer.priorities is None or buffer.top_priority is None:
        return buffer
    return buffer.replace(priorities=sum_tree.assign(buffer.priorities, slots, buffer.top_priority))


def sample(key: jax.Array, buffer: Buffer, batch_size: int) -> Any:
    """`batch_size` stored items, at most the capacity, uniformly and with replacement. Add at least one first."""
    return take(buffer, uniform_slots(key, buffer, batch_size))


def sample_sequences(key: jax.Array, buffer: Buffer, batch_size: int, length: int, stride: int = 1) -> Any:
    """`[length, batch_size]` items, each added `stride` after the one before. None runs from the newest to the oldest.

    With transitions of n environments added together, `stride=n` follows one of them. A sequence may span episodes: its
    flags say where. The buffer must hold (length - 1) * stride + 1 items.
    """
    span = (checked("length", length, count(1)) - 1) * checked("stride", stride, count(1))
    if span >= (held := buffer.capacity if isinstance(buffer.size, jax.core.Tracer) else int(buffer.size)):
        raise UsageError(f"these sequences span {span + 1:,} items, and the buffer holds only {held:,}")
    starts = keys.words(key, (checked("batch_size", batch_size, count(1)),))
    ages = keys.index_below(starts, jnp.maximum(buffer.size - span, 1)) + stride * jnp.arange(length)[:, None]
    return take(buffer, (buffer.cursor - buffer.size + jnp.minimum(ages, buffer.size - 1)) % buffer.capacity)


def sample_prioritised(
    key: jax.Array, buffer: Buffer, batch_size: int, correction: ArrayLike = 1.0
) -> tuple[Any, jax.Array, jax.Array]:
    """Items drawn in proportion to their priorities, their slots, and their importance weights.

    A weight is priority ** -correction, scaled so that the batch's largest is 1 (Schaul et al., 2016).
    """
    _check_sample(buffer, batch_size)
    tree = _tree(buffer)
    slots = sum_tree.draw(key, tree, batch_size)
    priorities = sum_tree.weights(tree, slots)
    return take(buffer, slots), slots, (priorities.min() / priorities) ** correction


def update_priorities(buffer: Buffer, slots: ArrayLike, priorities: ArrayLike) -> Buffer:
    """Give the items in `slots` new priorities, such as abs(TD error) ** 0.6. Empty slots stay out of reach."""
    slots = jnp.asarray(slots)
    priorities = jnp.clip(jnp.nan_to_num(jnp.asarray(priorities, jnp.float32)), *_PRIORITY_RANGE)
    priorities = jnp.where(slots < buffer.size, priorities, 0)
    tree = sum_tree.assign(_tree(buffer), slots, priorities)
    return buffer.replace(priorities=tree, top_priority=priorities.max(initial=buffer.top_priority))


def uniform_slots(key: jax.Array, buffer: Buffer, batch_size: int) -> jax.Array:
    """The slots that `sample` reads."""
    _check_sample(buffer, batch_size)
    return keys.index_below(keys.words(key, (batch_size,)), buffer.size)


def later_slots(buffer: Buffer, slots: jax.Array, offsets: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """For each slot and offset, the slot of the item added that much later, and whether it has been added yet."""
    newer = (buffer.cursor - 1 - slots) % buffer.capacity
    return (slots[:, None] + offsets) % buffer.capacity, newer[:, None] >= offsets


def take(buffer: Buffer, slots: ArrayLike) -> Any:
    """The items in `slots`, whose shape leads that of every leaf."""
    slots = jnp.asarray(slots).astype(jnp.uint32)
    rows = {dtype: stored.at[slots].get(mode="clip") for dtype, stored in buffer.storage.items()}
    parts = []
    for shape, dtype in buffer.leaves:
        part, rows[dtype] = jnp.split(rows[dtype], [math.prod(shape)], axis=-1)
        parts.append(part.reshape(slots.shape + shape))
    return jax.tree.unflatten(buffer.structure, parts)


def _wrapped(buffer: Buffer, slots: jax.Array) -> jax.Array:
    return jnp.where(slots < buffer.capacity, slots, slots - buffer.capacity)


def _tree(buffer: Buffer) -> sum_tree.Tree:
    if buffer.priorities is None:
        raise UsageError("this buffer keeps no priorities; make it with replay.init(..., prioritised=True)")
    return buffer.priorities


def _check_batch(buffer: Buffer, number: int) -> None:
    if number > buffer.capacity:
        raise UsageError(f"a batch of {number:,} is larger than the capacity of {buffer.capacity:,}; raise capacity")


def _check_sample(buffer: Buffer, batch_size: int) -> None:
    _check_batch(buffer, checked("batch_size", batch_size, count(1)))
    if not isinstance(buffer.size, jax.core.Tracer) and int(buffer.size) == 0:
        raise UsageError("the buffer is empty; add items before sampling")


def _checked_parts(buffer: Buffer, items: Any) -> list[jax.Array]:
    named, structure = jax.tree.flatten_with_path(items)
    if structure != buffer.structure:
        raise UsageError(f"items have the structure {structure}, but the buffer's example had {buffer.structure}")
    parts = [jnp.asarray(part) for _, part in named]
    leading = parts[0].shape[:1] or ("n",)
    for (path, _), part, (shape, dtype) in zip(named, parts, buffer.leaves, strict=True):
        name = "items" + jax.tree_util.keystr(path)
        if part.shape != leading + shape:
            raise UsageError(f"{name} has shape {part.shape}; it must be a leading axis, then the example's {shape}")
        if part.dtype.name != dtype:
            raise UsageError(f"{name} has dtype {part.dtype}, but the buffer stores {dtype}; cast it with astype")
    _check_batch(buffer, len(parts[0]))
    return parts
