"""Loads and stores of a few neighbouring elements for each run, at places that differ between the runs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rljax.compiler.builder import Builder, Value, scalar_type
from rljax.compiler.program import SMALL

_CACHE_LINE, _QUAD = 64, 4
Place = int | Value


@dataclass(eq=False)
class Storage:
    """An array's elements in row-major order, for each lane or for all."""

    code: Builder
    pointer: str
    dtype: np.dtype
    size: int
    stride: int = 0
    """Bytes from one lane's copy to the next."""
    scratch: int | None = None
    """Its number, if the kernel may change it. It then has `SMALL` spare elements, for the writes that do not count."""
    writes: int = 0

    def load(self, first: Place, count: int = 1) -> list[Value]:
        first = self.code.value(first)
        key = self, self.writes, self.code.loops_begun, first.name, count
        return self.code.once(key, lambda: [self._as_value(value) for value in self._load(first, count)])

    def store(self, first: Place, values: list[Value], wanted: Value | None = None) -> None:
        """For the runs that are active, and where it is `wanted`."""
        code, self.writes = self.code, self.writes + 1
        values = [value.cast("zext", self._stored) for value in values]
        if (wanted := code.mask if wanted is None else code.active(wanted)) is not None:
            first = code.select(wanted, code.value(first), self.size)
        addresses = self._addresses(code.value(first), code.vectorised)
        if code.vectorised and len(values) >= _QUAD and self._has_quads:
            return self._store_quads(addresses, values)
        kind = f"i{8 * self.dtype.itemsize}" if code.vectorised else self._element
        columns = [
            self._lanes_of(value.view(f"u{self.dtype.itemsize}") if code.vectorised else value) for value in values
        ]
        for address in addresses:
            for offset, column in enumerate(columns):
                code.emit(f"store {self._in_order}{kind} {next(column)}, {self._at(address, offset)}")

    @property
    def _in_order(self) -> str:
        """LLVM would otherwise fetch all the lanes' indices before it used one, and run out of registers."""
        return "volatile " if self.code.vectorised else ""

    @property
    def _stored(self) -> np.dtype:
        return np.dtype(np.uint8) if self.dtype.kind == "b" else self.dtype

    @property
    def _element(self) -> str:
        return scalar_type(self._stored)

    @property
    def _has_quads(self) -> bool:
        return self.dtype.itemsize == 4 and self.code.width % _QUAD == 0

    def _as_value(self, loaded: Value) -> Value:
        return loaded.differs(0) if self.dtype.kind == "b" else loaded

    def _load(self, first: Value, count: int) -> list[Value]:
        code, kind = self.code, self._element
        varying = code.vectorised and (first.varying or self.stride > 0)
        addresses = self._addresses(first, varying)
        if varying and self._has_quads and count >= (2 if self.scratch is not None else _QUAD):
            return self._load_quads(addresses, count)
        load = f"load {self._in_order * varying}{kind}"
        rows = [[code.named(f"{load}, {self._at(address, k)}") for k in range(count)] for address in addresses]
        columns = []
        for names in zip(*rows, strict=True):
            column = "poison" if varying else names[0]
            for lane, name in enumerate(names if varying else ()):
                column = code.named(f"insertelement <{code.width} x {kind}> {column}, {kind} {name}, i32 {lane}")
            columns.append(Value(code, column, self._stored, varying))
        return columns

    def _addresses(self, first: Value, for_each_lane: bool) -> Iterator[str]:
        """Each is written only when it is wanted."""
        code, indices = self.code, self._lanes_of(first)
        for lane in range(code.width if for_each_lane else 1):
            index = code.named(f"zext i32 {next(indices)} to i64")
            skip = lane * self.stride if for_each_lane else (code.lane * self.stride).name
            element = code.named(f"getelementptr inbounds {self._element}, ptr {self.pointer}, i64 {index}")
            yield code.named(f"getelementptr inbounds i8, ptr {element}, i64 {skip}")

    def _at(self, address: str, offset: int) -> str:
        """The end of a load or store. Its tag tells LLVM that no two arrays in scratch overlap."""
        if offset:
            address = self.code.named(f"getelementptr inbounds {self._element}, ptr {address}, i64 {offset}")
        return f"ptr {address}, align {self.dtype.itemsize}" + (
            f", !tbaa !{2 * self.scratch + 2}" if self.scratch is not None else ""
        )

    def _lanes_of(self, value: Value) -> Iterator[str]:
        """Through the stack, since loads are cheaper than extracting from a vector. Volatile, or LLVM would undo it."""
        code, kind = self.code, scalar_type(value.dtype)
        if not value.varying:
            return itertools.repeat(value.name)

        def spilled() -> str:
            slot = code.allocate(code.type(value.dtype, True))
            code.emit(f"store {value.typed}, ptr {slot}")
            return slot

        slot = code.once(("spilled", value.name), spilled)
        places = (code.named(f"getelementptr {kind}, ptr {slot}, i64 {lane}") for lane in range(code.width))
        return (code.named(f"load volatile {kind}, ptr {place}") for place in places)

    def _load_quads(self, addresses: Iterator[str], count: int) -> list[Value]:
        """Each run's row is loaded four elements at a time, and the rows are turned into columns in registers."""
        code, columns, starts = self.code, dict[int, str](), _quad_starts(count)
        load = f"load volatile <4 x {self._element}>"
        rows = [[code.named(f"{load}, {self._at(address, first)}") for first in starts] for address in addresses]
        for first, quads in zip(starts, zip(*rows, strict=True), strict=True):
            groups = [self._joined(quads[start::_QUAD]) for start in range(_QUAD)]
            columns.update(enumerate(self._transposed(groups), first))
        return [Value(code, columns[column], self.dtype, True) for column in range(count)]

    def _store_quads(self, addresses: Iterator[str], values: list[Value]) -> None:
        names, width = [self.code.spread(value).name for value in values], self.code.width
        groups = {first: self._transposed(names[first : first + _QUAD]) for first in _quad_starts(len(values))}
        for lane, address in enumerate(addresses):
            for first, group in groups.items():
                row = self._shuffled(group[lane % _QUAD], "poison", width, range(lane & -_QUAD, (lane | 3) + 1))
                self.code.emit(f"store volatile <4 x {self._element}> {row}, {self._at(address, first)}")

    def _joined(self, quads: Sequence[str]) -> str:
        if len(quads) == 1:
            return quads[0]
        half, length = len(quads) // 2, _QUAD * len(quads)
        return self._shuffled(self._joined(quads[:half]), self._joined(quads[half:]), length // 2, range(length))

    def _transposed(self, vectors: list[str]) -> list[str]:
        """Transposes each 4x4 block of four vectors, in two rounds of the shuffles that any vector unit has."""
        width = self.code.width

        def mixed(pair: list[str], pattern: tuple[int, ...]) -> str:
            picks = [
                block + pick % _QUAD + width * (pick // _QUAD) for block in range(0, width, _QUAD) for pick in pattern
            ]
            return self._shuffled(pair[0], pair[1], width, picks)

        halves = [[mixed(vectors[i : i + 2], pattern) for i in (0, 2)] for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
        return [mixed(half, pattern) for half in halves for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]

    def _shuffled(self, first: str, second: str, length: int, picks: range | list[int]) -> str:
        kind, order = f"<{length} x {self._element}>", ", ".join(f"i32 {pick}" for pick in picks)
        return self.code.named(f"shufflevector {kind} {first}, {kind} {second}, <{len(picks)} x i32> <{order}>")


def _quad_starts(count: int) -> list[int]:
    """The last four may overlap those before them."""
    return sorted({min(first, max(0, count - _QUAD)) for first in range(0, count, _QUAD)})


class Scratch:
    """The memory in which a kernel does all its writing, until it copies out its results."""

    def __init__(self, code: Builder, pointer: str) -> None:
        self._code, self._pointer = code, pointer
        self.bytes = self._arrays = 0

    def allocate(self, size: int, dtype: np.dtype) -> Storage:
        # An odd number of cache lines, or the same element of every lane would compete for one set of the cache.
        stride = (math.ceil((size + SMALL) * dtype.itemsize / _CACHE_LINE) | 1) * _CACHE_LINE
        pointer = self._code.at_entry(f"getelementptr inbounds i8, ptr {self._pointer}, i64 {self.bytes}")
        self.bytes, self._arrays = self.bytes + stride * self._code.width, self._arrays + 1
        return Storage(self._code, pointer, dtype, size, stride, self._arrays - 1)

    def tags(self) -> str:
        kinds = (f'!{n} = !{{!"{n}", !0}}\n!{n + 1} = !{{!{n}, !{n}, i64 0}}' for n in range(1, 2 * self._arrays, 2))
        return "\n".join(['!0 = !{!"scratch"}', *kinds])
