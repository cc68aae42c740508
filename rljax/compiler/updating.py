"""Writes to part of an array: in place, wherever nothing else needs the old one."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from rljax.compiler.builder import Value
from rljax.compiler.program import SMALL, Op, Unsupported
from rljax.compiler.rearranging import indexed_starts, starts_within
from rljax.compiler.tensors import Buffer, Index, Shape, Tensor, at_most, every_index, in_range, plus

if TYPE_CHECKING:
    from rljax.compiler.translation import Translator

_WIDE_ROW = 8


def dynamic_update_slice(translator: "Translator", op: Op, target: Tensor, new: Tensor, *given: Tensor) -> list[Tensor]:
    starts, single = starts_within(target.shape, new.shape, [start.at(()) for start in given]), (1,) * len(new.shape)
    if op.results[0].large:
        target = translator.owned(target, [new])
    if not op.operands[1].large:
        return [_written(translator, target, starts, new.shape, new.elements())]
    with translator.code.each_lane(), every_index(translator.code, new.shape) as index:
        return [_written(translator, target, tuple(map(plus, starts, index)), single, [new.at(index)])]


def scatter(translator: "Translator", op: Op, *operands: Tensor) -> list[Tensor]:
    """The windows are written in order. One that does not fit is dropped."""
    if len(op.results) > 1:
        raise Unsupported("it scatters to several arrays at once")
    code, (target, indices, new), (combiner,) = translator.code, operands, op.regions
    numbers: dict[str, Any] = op.attributes["scatter_dimension_numbers"]
    window_axes, rank = numbers["update_window_dims"], len(target.shape)
    batch_axes = [axis for axis in range(len(new.shape)) if axis not in window_axes]
    batching = list(zip(numbers["input_batching_dims"], numbers["scatter_indices_batching_dims"], strict=True))
    spanned = [
        axis for axis in range(rank) if axis not in (*numbers["inserted_window_dims"], *numbers["input_batching_dims"])
    ]
    sizes = _spread([new.shape[axis] for axis in window_axes], spanned, rank, 1)
    replaces = combiner.results[0] is combiner.arguments[1]

    def write(target: Tensor, index: Index, extent: Shape) -> Tensor:
        """The part of one window that begins at `index` of the updates."""
        batch, mapped = tuple(index[axis] for axis in batch_axes), numbers["scattered_dims_to_operand_dims"]
        given = indexed_starts(indices, batch, numbers["index_vector_dim"], mapped, batching, rank)
        fitting = (in_range(given[axis], target.shape[axis] - sizes[axis]) for axis in mapped)
        fits = functools.reduce(operator.and_, fitting, code.constant(True, bool))
        offsets = _spread([index[axis] for axis in window_axes], spanned, rank, 0)
        starts = tuple(map(plus, starts_within(target.shape, sizes, given), offsets))
        part, values = _spread([extent[axis] for axis in window_axes], spanned, rank, 1), new.window(index, extent)
        if replaces:
            return _written(translator, target, starts, part, values, fits)
        with contextlib.ExitStack() as manner:
            if isinstance(target, Buffer) and len(values) >= _WIDE_ROW and fits.varying:
                # Such a row, of sums, is mostly dropped: only the runs that add it pay for it.
                manner.enter_context(code.masked(code.active(fits)))
                manner.enter_context(code.each_lane())
            pairs = zip(target.window(starts, part), values, strict=True)
            return _written(
                translator, target, starts, part, [translator.apply(combiner, *pair)[0] for pair in pairs], fits
            )

    if not math.prod(new.shape) or not math.prod(target.shape):
        return [target]
    if op.results[0].large or op.operands[2].large:
        target = translator.owned(target, [indices, new])
    if op.operands[2].large:
        with code.each_lane(), every_index(code, new.shape) as index:
            return [write(target, index, (1,) * len(index))]
    extent = tuple(size if axis in window_axes else 1 for axis, size in enumerate(new.shape))
    for index in np.ndindex(tuple(1 if axis in window_axes else size for axis, size in enumerate(new.shape))):
        target = write(target, index, extent)
    return [target]


def _spread(values: list[Any], axes: list[int], rank: int, elsewhere: int) -> tuple[Any, ...]:
    placed = dict(zip(axes, values, strict=True))
    return tuple(placed.get(axis, elsewhere) for axis in range(rank))


def _written(
    translator: "Translator",
    target: Tensor,
    starts: Index,
    sizes: Shape,
    values: list[Value],
    wanted: Value | None = None,
) -> Tensor:
    assert len(values) <= SMALL
    if isinstance(target, Buffer):
        target.write(starts, sizes, values, wanted)
        return target
    code, new = translator.code, translator.small(sizes, values, target.dtype)

    def element(index: tuple[int, ...]) -> Value:
        offsets = [place - start for place, start in zip(index, starts, strict=True)]
        if not values or any(
            isinstance(each, int) and not 0 <= each < size for each, size in zip(offsets, sizes, strict=True)
        ):
            return target.at(index)
        inside = (each < size for each, size in zip(offsets, sizes, strict=True) if isinstance(each, Value))
        hit = functools.reduce(operator.and_, inside, code.constant(True, bool) if wanted is None else wanted)
        return code.select(
            hit,
            new.at(tuple(at_most(each, size - 1) for each, size in zip(offsets, sizes, strict=True))),
            target.at(index),
        )

    return translator.small(target.shape, list(map(element, np.ndindex(target.shape))), target.dtype)


OPERATIONS: dict[str, Callable[..., list[Tensor]]] = {"dynamic_update_slice": dynamic_update_slice, "scatter": scatter}
