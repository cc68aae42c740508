"""Walks a program and writes its kernel. It knows which arrays are still needed, and so what may change in place."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rljax.compiler import control, rearranging, reducing, scalars, updating
from rljax.compiler.builder import Builder, Value
from rljax.compiler.memory import Scratch, Storage
from rljax.compiler.program import SMALL, Op, Region, Var
from rljax.compiler.tensors import Buffer, Formula, Registers, Shape, Tensor, every_index

_MOST_READS = 8  # for an element of a formula; past this it is stored, or chains of them would grow without bound
_MOST_UNROLLED_READS = 64  # for all of a small array; past this a loop fills it, which compiles much faster
_WITH_REGIONS_OR_EFFECTS = control.OPERATIONS | updating.OPERATIONS | reducing.OPERATIONS
Scope = dict[Var, Tensor]


class Translator:
    def __init__(self, code: Builder, scratch: Scratch, works_ahead: bool) -> None:
        self.code, self._scratch, self.works_ahead = code, scratch, works_ahead
        self.constants: list[np.ndarray] = []
        """The program's large constants, which the kernel takes as further arguments."""
        self._scopes: list[Scope] = []
        self._held: list[Sequence[Tensor]] = []

    def region(self, region: Region, given: Scope) -> list[Tensor]:
        """The results of a region. It takes over `given`, and drops each entry after its last use."""
        self._scopes.append(scope := given)
        for var in [var for var in scope if var not in region.needs]:
            del scope[var]
        for op in region.ops:
            operands = [self._find(var) for var in op.operands]
            dying = {var: scope.pop(var) for var in region.last_uses[op] if var in scope}
            results = self._operation(op, operands, dying)
            scope.update((var, result) for var, result in zip(op.results, results, strict=True) if var in region.needs)
        results = [self._find(var) for var in region.results]
        self._scopes.pop()
        return results

    def apply(self, region: Region, *values: Value) -> list[Value]:
        """A region of scalars, as a function."""
        given: Scope = {
            var: self.small((), [value], var.dtype) for var, value in zip(region.arguments, values, strict=True)
        }
        return [result.at(()) for result in self.region(region, given)]

    def _find(self, var: Var) -> Tensor:
        return next(scope[var] for scope in reversed(self._scopes) if var in scope)

    def _operation(self, op: Op, operands: list[Tensor], dying: Scope) -> list[Tensor]:
        result = op.results[0]
        if op.name == "case":
            return control.case(self, op, operands[0].at(()), dying)
        if op.name in _WITH_REGIONS_OR_EFFECTS:
            captured = {var: dying[var] for region in op.regions for var in region.captured if var in dying}
            self._scopes.append(captured)
            results = _WITH_REGIONS_OR_EFFECTS[op.name](self, op, *operands)
            self._scopes.pop()
        elif op.name == "constant":
            results = [self._constant(op.attributes["value"], result)]
        elif op.name in rearranging.OPERATIONS:
            results = [rearranging.OPERATIONS[op.name](self.code, op, *operands)]
        else:
            function = scalars.function_of(op)

            def element(index: tuple) -> Value:
                return function(*(operand.at(index if operand.shape else ()) for operand in operands))

            results = [Formula(self.code, result.shape, result.dtype, element, operands, pointwise=True)]
        return list(map(self.settled, results))

    def _constant(self, array: np.ndarray, var: Var) -> Tensor:
        def element(index: Any) -> Value:
            return self.code.constant(array.flat[0] if var.large else array[index], var.dtype)

        if not var.large or not any(array.strides):
            return Formula(self.code, var.shape, var.dtype, element)
        self.constants.append(np.ascontiguousarray(array))
        storage = Storage(self.code, f"%constant{len(self.constants) - 1}", var.dtype, array.size)
        return Buffer(self.code, var.shape, var.dtype, storage)

    # Forms of an array.

    def small(self, shape: Shape, values: list[Value], dtype: np.dtype) -> Registers:
        return Registers(self.code, shape, dtype, values)

    def settled(self, tensor: Tensor) -> Tensor:
        """In registers if it is small, and in memory if its formula has grown long."""
        size, reads = math.prod(tensor.shape), sum(tensor.reads.values())
        if size > SMALL:
            return self.copied(tensor) if reads > _MOST_READS else tensor
        if size * reads > _MOST_UNROLLED_READS:
            tensor = self.copied(tensor)
        return tensor if isinstance(tensor, Registers) else self.small(tensor.shape, tensor.elements(), tensor.dtype)

    def allocate(self, shape: Shape, dtype: np.dtype) -> Buffer:
        return Buffer(self.code, shape, dtype, self._scratch.allocate(math.prod(shape), dtype))

    def copied(self, tensor: Tensor) -> Buffer:
        copy = self.allocate(tensor.shape, tensor.dtype)
        self.fill(copy, tensor)
        return copy

    def fill(self, target: Buffer, source: Tensor) -> None:
        self._fill_together({target: source})

    def _fill_together(self, pairs: dict[Buffer, Tensor]) -> None:
        """Arrays of one shape, in one pass along them: a run at a time, and only for the active runs."""
        target, source = next(iter(pairs.items()))
        with self.code.each_lane():
            if isinstance(source, Registers) and len(pairs) == 1:
                return target.write((0,) * len(target.shape), source.shape, source.values)
            with every_index(self.code, target.shape, by_rows=True) as index:
                for each, value in zip(pairs, [source.at(index) for source in pairs.values()], strict=True):
                    each.write(index, (1,) * len(index), [value])

    # What may be overwritten.

    @contextlib.contextmanager
    def holding(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """Inside, these count as still needed."""
        self._held.append(tensors)
        yield
        self._held.pop()

    def owned(self, tensor: Tensor, beside: Sequence[Tensor] = ()) -> Buffer:
        """`tensor` in scratch that nothing else reads: where it is now if that is safe, and else in a copy."""
        needed = [*beside, *(t for held in self._held for t in held), *(t for s in self._scopes for t in s.values())]
        for storage, in_place in tensor.sources.items():
            fits = storage.scratch is not None and in_place and storage.dtype == tensor.dtype
            if fits and not any(storage in other.sources for other in needed):
                target = Buffer(self.code, tensor.shape, tensor.dtype, storage)
                self.move([target], [tensor])
                return target
        return self.copied(tensor)

    def all_owned(self, tensors: Sequence[Tensor]) -> list[Buffer]:
        buffers: list[Buffer] = []
        for number, tensor in enumerate(tensors):
            buffers.append(self.owned(tensor, [*buffers, *tensors[number + 1 :]]))
        return buffers

    def move(self, targets: Sequence[Buffer], sources: Sequence[Tensor]) -> None:
        """Assign all at once: no source sees a target's new contents."""
        pairs = zip(targets, sources, strict=True)
        waiting = {t: s for t, s in pairs if not (isinstance(s, Buffer) and s.storage is t.storage)}

        def can_go(group: list[Buffer]) -> bool:
            """If each element that is overwritten is read only for that same element of the group."""
            return all(
                reader in group and source.sources[target.storage]
                for reader, source in waiting.items()
                for target in group
                if target.storage in source.sources
            )

        while waiting:
            alike = [[other for other in waiting if other.shape == target.shape] for target in waiting]
            if group := next(filter(can_go, [*alike, *([target] for target in waiting)]), None):
                self._fill_together({target: waiting.pop(target) for target in group})
            else:
                reader = next(t for t in waiting if any(other.storage in waiting[t].sources for other in waiting))
                waiting[reader] = self.copied(waiting[reader])
