"""The three forms of an array in a kernel: in registers, in memory, or as a formula for each element."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from rljax.compiler.builder import INDEX, Builder, Value
from rljax.compiler.memory import Place, Storage

Shape = tuple[int, ...]
Index = tuple[Place, ...]
"""A position along each axis. It is always in range."""


@dataclass(eq=False)
class Tensor:
    code: Builder
    shape: Shape
    dtype: np.dtype

    def at(self, index: Index) -> Value:
        raise NotImplementedError

    def window(self, starts: Index, sizes: Shape) -> list[Value]:
        """A few elements, in row-major order."""
        return [self.at(tuple(map(plus, starts, offsets))) for offsets in np.ndindex(sizes)]

    def elements(self) -> list[Value]:
        return self.window((0,) * len(self.shape), self.shape)

    @property
    def sources(self) -> dict[Storage, bool]:
        """The memory that it still reads, and whether each element reads only its own place there."""
        return {}

    @property
    def reads(self) -> dict["Tensor", int]:
        """For each array that an element is worked out from, the loads that this takes."""
        return {}


@dataclass(eq=False)
class Registers(Tensor):
    values: list[Value]

    def at(self, index: Index) -> Value:
        def chosen(first: int, axis: int) -> Value:
            if axis == len(index):
                return self.values[first]
            place, step = index[axis], math.prod(self.shape[axis + 1 :])
            if isinstance(place, int):
                return chosen(first + place * step, axis + 1)
            value = chosen(first, axis + 1)
            for other in range(1, self.shape[axis]):
                value = self.code.select(place.equals(other), chosen(first + other * step, axis + 1), value)
            return value

        return chosen(0, 0)


@dataclass(eq=False)
class Buffer(Tensor):
    storage: Storage

    def at(self, index: Index) -> Value:
        return self.storage.load(flat(self.shape, index))[0]

    def window(self, starts: Index, sizes: Shape) -> list[Value]:
        return [value for first, count in self._stretches(starts, sizes) for value in self.storage.load(first, count)]

    def write(self, starts: Index, sizes: Shape, values: list[Value], wanted: Value | None = None) -> None:
        for number, (first, count) in enumerate(self._stretches(starts, sizes)):
            self.storage.store(first, values[number * count : (number + 1) * count], wanted)

    @property
    def sources(self) -> dict[Storage, bool]:
        return {self.storage: True}

    @property
    def reads(self) -> dict[Tensor, int]:
        return {self: 1}

    def _stretches(self, starts: Index, sizes: Shape) -> list[tuple[Place, int]]:
        """A window as stretches of neighbours, each with its first place and its length."""
        if not math.prod(sizes):
            return []
        axis = max((axis for axis, size in enumerate(sizes) if size != self.shape[axis]), default=0)
        first, rest = flat(self.shape, starts), (0,) * (len(sizes) - axis)
        return [
            (plus(first, flat(self.shape, outer + rest)), math.prod(sizes[axis:])) for outer in np.ndindex(sizes[:axis])
        ]


@dataclass(eq=False)
class Formula(Tensor):
    """A large array that is worked out only where it is read, so that a chain of operations makes one pass."""

    element: Callable[[Index], Value]
    operands: Sequence[Tensor] = ()
    pointwise: bool = False
    """Whether an element needs only the same element of each operand."""
    repeats: int = 1
    """How many elements of each operand it needs."""
    _sources: dict[Storage, bool] = field(init=False)
    _reads: dict[Tensor, int] = field(init=False)

    def __post_init__(self) -> None:
        self._sources, self._reads = {}, {}
        for operand in self.operands:
            self._reads |= operand.reads
            for storage, in_place in operand.sources.items():
                self._sources[storage] = self._sources.get(storage, True) and in_place and self.pointwise
        if not self.pointwise:
            self._reads = {self: self.repeats * sum(self._reads.values())}

    def at(self, index: Index) -> Value:
        places = tuple(place if isinstance(place, int) else place.name for place in index)
        key = self, places, self.code.loops_begun, *(storage.writes for storage in self._sources)
        return self.code.once(key, lambda: self.element(index))

    @property
    def sources(self) -> dict[Storage, bool]:
        return self._sources

    @property
    def reads(self) -> dict[Tensor, int]:
        return self._reads


def plus(first: Place, second: Place) -> Place:
    """A sum of places, which cannot overflow. LLVM vectorises a loop only if it knows that."""
    if isinstance(first, int):
        first, second = second, first
    if isinstance(first, int) or (isinstance(second, int) and second == 0):
        return first + second if isinstance(first, int) else first
    return first.code.binary("add nuw nsw", first, second)


def times(place: Place, factor: int) -> Place:
    return (
        place * factor
        if isinstance(place, int)
        else place
        if factor == 1
        else place.code.binary("mul nuw nsw", place, factor)
    )


def flat(shape: Shape, index: Index) -> Place:
    place: Place = 0
    for size, part in zip(shape, index, strict=True):
        place = plus(times(place, size), part)
    return place


def unflat(shape: Shape, place: Place) -> Index:
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return tuple(0 if size == 1 else place // step % size for size, step in zip(shape, steps, strict=True))


def at_most(place: Place, highest: int) -> Place:
    """`place`, or `highest` if it is past that or below zero."""
    if isinstance(place, int):
        return place if 0 <= place <= highest else highest
    return place.code.intrinsic("umin", place, highest) if highest else 0


def clamped(start: Value, highest: int) -> Place:
    """A program's index of any integer type, brought into the range from 0 to `highest`, as XLA does."""
    if start.constant is not None or highest == 0:
        return min(max(start.constant or 0, 0), highest)
    start = _widened(start)
    if start.dtype.kind == "i":
        start = start.code.intrinsic("smax", start, 0)
    return start.code.intrinsic("umin", start, highest).cast("trunc", INDEX)


def in_range(start: Value, highest: int) -> Value:
    start = _widened(start)
    return start.view(f"u{start.dtype.itemsize}") <= highest


def _widened(index: Value) -> Value:
    signed = index.dtype.kind == "i"
    return index if index.dtype.itemsize >= 4 else index.cast("sext" if signed else "zext", f"{index.dtype.kind}4")


@contextlib.contextmanager
def every_index(code: Builder, shape: Shape, by_rows: bool = False) -> Iterator[Index]:
    """What is written inside is done for each index in turn; `by_rows`, with a short last axis as one vector."""
    row_axis = len(shape) - 1 if by_rows and len(shape) > 1 and shape[-1] in (4, 8, 16) else None
    with contextlib.ExitStack() as loops:
        yield tuple(
            0 if size == 1 else loops.enter_context(code.count(size, is_row=axis == row_axis))
            for axis, size in enumerate(shape)
        )
