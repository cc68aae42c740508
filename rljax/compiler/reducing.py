"""Sums, maxima and their like. They go from the first element to the last, on any machine."""

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from rljax.compiler.builder import Value
from rljax.compiler.program import SMALL, Op, Region, Unsupported
from rljax.compiler.scalars import convert
from rljax.compiler.tensors import Formula, Index, Tensor, every_index

if TYPE_CHECKING:
    from rljax.compiler.translation import Translator

MATRICES = "it multiplies matrices"
_NEUTRAL = {"add": 0, "multiply": 1, "maximum": -math.inf, "minimum": math.inf}


def reduce(translator: "Translator", op: Op, *operands: Tensor) -> list[Tensor]:
    code, (combiner,), shape = translator.code, op.regions, op.results[0].shape
    sources, firsts = operands[: len(op.results)], [first.at(()) for first in operands[len(op.results) :]]
    axes = sorted(op.attributes["dimensions"])
    extent = tuple(sources[0].shape[axis] for axis in axes)

    def terms(kept: Index, within: Index) -> list[Value]:
        places = iter(within), iter(kept)
        index = tuple(next(places[axis not in axes]) for axis in range(len(sources[0].shape)))
        return [source.at(index) for source in sources]

    def unrolled(number: int, kept: Index) -> Value:
        rows = [terms(kept, within) for within in np.ndindex(extent)]
        rows = rows if rows and _is_neutral(combiner, firsts) else [firsts, *rows]
        return functools.reduce(lambda total, row: translator.apply(combiner, *total, *row), rows)[number]

    if (count := math.prod(extent)) <= SMALL and not combiner.captured:
        elements = [functools.partial(unrolled, number) for number in range(len(op.results))]
        return [
            Formula(code, shape, var.dtype, each, sources, repeats=count)
            for var, each in zip(op.results, elements, strict=True)
        ]
    results = [translator.allocate(shape, var.dtype) for var in op.results]
    with code.each_lane(), every_index(code, shape) as kept:
        totals = [code.variable(first) for first in firsts]
        with every_index(code, extent) as within:
            combined = translator.apply(combiner, *(total.get() for total in totals), *terms(kept, within))
            for total, value in zip(totals, combined, strict=True):
                total.set(value)
        for result, total in zip(results, totals, strict=True):
            result.write(kept, (1,) * len(shape), [total.get()])
    return list(results)


def _is_neutral(combiner: Region, firsts: list[Value]) -> bool:
    return len(combiner.ops) == len(firsts) == 1 and firsts[0].constant == _NEUTRAL.get(combiner.ops[0].name, math.nan)


def reduce_window(translator: "Translator", op: Op, *operands: Tensor) -> list[Tensor]:
    """Only as JAX writes `cumsum` and its kin: each window reaches to one end of one axis."""
    code, source, window = translator.code, operands[0], op.attributes["window_dimensions"]
    axis = int(np.argmax(window))
    length, padding = source.shape[axis], np.array(op.attributes.get("padding", np.zeros((len(window), 2))))
    spacings = [
        step for key in ("window_strides", "base_dilations", "window_dilations") for step in op.attributes.get(key, ())
    ]
    running = (
        math.prod(window) == length and sorted(padding[axis]) == [0, length - 1] and np.abs(padding).sum() < length
    )
    if len(operands) > 2 or not running or set(spacings) - {1}:
        raise Unsupported("it uses reduce_window")
    backward, across = padding[axis, 1] > 0, source.shape[:axis] + source.shape[axis + 1 :]

    def index_of(line: Index, step: "int | Value") -> Index:
        return (*line[:axis], length - 1 - step if backward else step, *line[axis:])

    if not op.results[0].large:
        found = {}
        for line in np.ndindex(across):
            total = operands[1].at(())
            for index in (index_of(line, step) for step in range(length)):
                found[index] = total = translator.apply(op.regions[0], total, source.at(index))[0]
        return [translator.small(source.shape, [found[index] for index in np.ndindex(source.shape)], source.dtype)]
    result = translator.allocate(source.shape, source.dtype)
    with code.each_lane(), every_index(code, across) as line:
        so_far = code.variable(operands[1].at(()))
        with code.count(length) as step:
            so_far.set(translator.apply(op.regions[0], so_far.get(), source.at(index_of(line, step)))[0])
            result.write(index_of(line, step), (1,) * len(window), [so_far.get()])
    return [result]


def dot_general(translator: "Translator", op: Op, left: Tensor, right: Tensor) -> list[Tensor]:
    """Only of a few numbers, such as a row of values with its probabilities. XLA is better at matrices."""
    numbers, result = op.attributes["dot_dimension_numbers"], op.results[0]
    if any(var.large for var in (*op.operands, result)) or result.dtype.kind == "b":
        raise Unsupported(MATRICES)
    batches = len(numbers["lhs_batching_dimensions"])
    extent = tuple(left.shape[axis] for axis in numbers["lhs_contracting_dimensions"])

    def element(index: Index) -> Value:
        def factor(tensor: Tensor, side: str, free: Index, within: Index) -> Value:
            named = [*numbers[f"{side}_batching_dimensions"], *numbers[f"{side}_contracting_dimensions"]]
            axes = [*named, *(axis for axis in range(len(tensor.shape)) if axis not in named)]
            places = dict(zip(axes, (*index[:batches], *within, *free), strict=True))
            return convert(tensor.at(tuple(places[axis] for axis in range(len(axes)))), result.dtype)

        split = len(left.shape) - len(extent)
        products = [
            factor(left, "lhs", index[batches:split], within) * factor(right, "rhs", index[split:], within)
            for within in np.ndindex(extent)
        ]
        return functools.reduce(operator.add, products or [translator.code.constant(0, result.dtype)])

    return [Formula(translator.code, result.shape, result.dtype, element)]


OPERATIONS: dict[str, Callable[..., list[Tensor]]] = {
    "reduce": reduce,
    "reduce_window": reduce_window,
    "dot_general": dot_general,
}
