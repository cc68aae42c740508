"""The operations that only move elements about. Each says, once, which element of an operand an index stands for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rljax.compiler.builder import Builder, Value
from rljax.compiler.program import Op
from rljax.compiler.scalars import convert
from rljax.compiler.tensors import (
    Buffer,
    Formula,
    Index,
    Registers,
    Shape,
    Tensor,
    at_most,
    clamped,
    flat,
    plus,
    times,
    unflat,
)


def _formula(code: Builder, op: Op, element: Callable[[Index], Value], *operands: Tensor) -> Formula:
    return Formula(code, op.results[0].shape, op.results[0].dtype, element, operands)


def iota(code: Builder, op: Op) -> Tensor:
    axis, dtype = op.attributes["iota_dimension"], op.results[0].dtype

    def element(index: Index) -> Value:
        place = index[axis]
        return code.constant(place, dtype) if isinstance(place, int) else convert(place.view(np.int32), dtype)

    return _formula(code, op, element)


def reshape(code: Builder, op: Op, source: Tensor) -> Tensor:
    shape = op.results[0].shape
    if isinstance(source, Buffer):
        return Buffer(code, shape, source.dtype, source.storage)
    if isinstance(source, Registers):
        return Registers(code, shape, source.dtype, source.values)
    return _formula(code, op, lambda index: source.at(unflat(source.shape, flat(shape, index))), source)


def broadcast_in_dim(code: Builder, op: Op, source: Tensor) -> Tensor:
    axes = list(zip(op.attributes["broadcast_dimensions"], source.shape, strict=True))
    return _formula(
        code, op, lambda index: source.at(tuple(index[axis] if size > 1 else 0 for axis, size in axes)), source
    )


def transpose(code: Builder, op: Op, source: Tensor) -> Tensor:
    axes = np.argsort(op.attributes["permutation"]).tolist()
    return _formula(code, op, lambda index: source.at(tuple(index[axis] for axis in axes)), source)


def reverse(code: Builder, op: Op, source: Tensor) -> Tensor:
    def element(index: Index) -> Value:
        flipped = op.attributes["dimensions"]
        return source.at(tuple(source.shape[axis] - 1 - i if axis in flipped else i for axis, i in enumerate(index)))

    return _formula(code, op, element, source)


def slice_(code: Builder, op: Op, source: Tensor) -> Tensor:
    starts, strides = op.attributes["start_indices"], op.attributes["strides"]
    if set(strides) == {1}:
        return _window(code, op, source, starts, op.results[0].shape)
    return _formula(code, op, lambda index: source.at(tuple(map(plus, starts, map(times, index, strides)))), source)


def dynamic_slice(code: Builder, op: Op, source: Tensor, *starts: Tensor) -> Tensor:
    sizes = op.results[0].shape
    return _window(code, op, source, starts_within(source.shape, sizes, [start.at(()) for start in starts]), sizes)


def _window(code: Builder, op: Op, source: Tensor, starts: Index, sizes: Shape) -> Tensor:
    if not op.results[0].large and not isinstance(source, Formula):
        return Registers(code, op.results[0].shape, source.dtype, source.window(starts, sizes))
    return _formula(code, op, lambda index: source.at(tuple(map(plus, starts, index))), source)


def starts_within(shape: Shape, sizes: Shape, starts: list[Value]) -> Index:
    return tuple(clamped(start, whole - size) for start, whole, size in zip(starts, shape, sizes, strict=True))


def concatenate(code: Builder, op: Op, *parts: Tensor) -> Tensor:
    axis = op.attributes["dimension"]
    parts = tuple(part for part in parts if part.shape[axis])
    firsts = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()

    def element(index: Index) -> Value:
        place, found = index[axis], None
        for part, first in zip(parts, firsts, strict=False):
            if isinstance(place, int) and not first <= place < first + part.shape[axis]:
                continue
            value = part.at((*index[:axis], at_most(place - first, part.shape[axis] - 1), *index[axis + 1 :]))
            found = value if found is None else code.select(place >= first, value, found)
        assert found is not None
        return found

    return _formula(code, op, element, *parts)


def pad(code: Builder, op: Op, source: Tensor, filler: Tensor) -> Tensor:
    axes = list(zip(op.attributes["edge_padding_low"], op.attributes["interior_padding"], source.shape, strict=True))

    def element(index: Index) -> Value:
        if not math.prod(source.shape):
            return filler.at(())
        inside, places = code.constant(True, bool), []
        for place, (low, gaps, size) in zip(index, axes, strict=True):
            past = code.value(place) - low
            inside &= (past <= (size - 1) * (gaps + 1)) & (past % (gaps + 1)).equals(0)
            places.append(at_most((place - low) // (gaps + 1), size - 1))
        return code.select(inside, source.at(tuple(places)), filler.at(()))

    return _formula(code, op, element, source)


def indexed_starts(
    indices: Tensor, batch: Index, vector_axis: int, mapped: list[int], batching: list[tuple[int, int]], rank: int
) -> list[Value]:
    """Where the window of one position in a gather or scatter begins, along each of the operand's axes."""
    starts = [indices.code.constant(0, np.int32)] * rank
    for number, axis in enumerate(mapped):
        component = (number,) if vector_axis < len(indices.shape) else ()
        starts[axis] = indices.at((*batch[:vector_axis], *component, *batch[vector_axis:]))
    for axis, of_indices in batching:
        starts[axis] = indices.code.value(batch[of_indices - (of_indices > vector_axis)])
    return starts


def gather(code: Builder, op: Op, source: Tensor, indices: Tensor) -> Tensor:
    numbers: dict[str, Any] = op.attributes["dimension_numbers"]
    sizes, shape, offset_axes = op.attributes["slice_sizes"], op.results[0].shape, numbers["offset_dims"]
    batching = list(zip(numbers["operand_batching_dims"], numbers["start_indices_batching_dims"], strict=True))
    dropped = [*numbers["collapsed_slice_dims"], *numbers["operand_batching_dims"]]
    batch_axes = [axis for axis in range(len(shape)) if axis not in offset_axes]

    def starts_at(batch: Index) -> Index:
        given = indexed_starts(
            indices, batch, numbers["index_vector_dim"], numbers["start_index_map"], batching, len(sizes)
        )
        return starts_within(source.shape, sizes, given)

    def element(index: Index) -> Value:
        offsets = iter([index[axis] for axis in offset_axes])
        starts = starts_at(tuple(index[axis] for axis in batch_axes))
        return source.at(
            tuple(start if axis in dropped else plus(start, next(offsets)) for axis, start in enumerate(starts))
        )

    if not op.results[0].large and all(shape[axis] == 1 for axis in batch_axes):
        return _window(code, op, source, starts_at((0,) * len(batch_axes)), sizes)
    return _formula(code, op, element, source, indices)


OPERATIONS: dict[str, Callable[..., Tensor]] = {
    function.__name__.rstrip("_"): function
    for function in (
        iota,
        reshape,
        broadcast_in_dim,
        transpose,
        reverse,
        slice_,
        dynamic_slice,
        concatenate,
        pad,
        gather,
    )
}
