"""Writes LLVM IR for `width` runs at once: a value that differs between them is a vector, with a run in each lane."""

import contextlib
import itertools
import struct
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

BOOL, INDEX, WIDE = np.dtype(bool), np.dtype(np.uint32), np.dtype(np.uint64)
_FLOATS = {4: "float", 8: "double"}
ROW_LOOP = "!999999"
"""Marks a loop along a short row, which could be one vector. Each back end defines what follows from that."""
_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul"}


def scalar_type(dtype: np.dtype) -> str:
    return _FLOATS[dtype.itemsize] if dtype.kind == "f" else "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def _operator(instruction: str, reflected: bool = False) -> Any:
    def apply(value: "Value", other: Any) -> "Value":
        return value.code.binary(instruction, *((other, value) if reflected else (value, other)))

    return apply


def _comparison(direction: str) -> Any:
    return lambda value, other: value.code.compare(direction, value, other)


@dataclass(eq=False, slots=True)
class Value:
    """One number for each run. Its operators write instructions, with LLVM's meaning: they guard against nothing."""

    code: "Builder"
    name: str
    dtype: np.dtype
    varying: bool = False
    constant: Any = None

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __sub__, __rsub__, __xor__ = _operator("sub"), _operator("sub", True), _operator("xor")
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", True)
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    equals, differs = _comparison("eq"), _comparison("ne")

    def __invert__(self) -> "Value":
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is being written")

    def cast(self, instruction: str, dtype: Any) -> "Value":
        value, dtype = self.code.local(self), np.dtype(dtype)
        if scalar_type(dtype) == scalar_type(value.dtype):
            if value.constant is not None:
                return self.code.constant(value.constant, dtype)
            return Value(self.code, value.name, dtype, value.varying)
        return self.code.pure(
            f"{instruction} {value.typed} to {self.code.type(dtype, value.varying)}", dtype, value.varying
        )

    def view(self, dtype: Any) -> "Value":
        return self.cast("bitcast", dtype)

    @property
    def typed(self) -> str:
        return f"{self.code.type(self.dtype, self.varying)} {self.name}"


@dataclass
class _LaneLoop:
    lane: Value
    before: list[str]
    first: list[str]
    """Lines to go before the loop, and at the top of each turn."""
    loaded: dict[str, str]


class Builder:
    def __init__(self, width: int) -> None:
        self.width = width
        self.mask: Value | None = None
        """The runs that take the present branch or turn of a loop; None for all."""
        self.declarations: set[str] = set()
        self.loops_begun = 0
        self._entry: list[str] = []
        self._lines: list[Any] = [self._entry]
        self._known: ChainMap[Any, Any] = ChainMap()
        self._numbers = itertools.count()
        self._lanes: _LaneLoop | None = None

    def text(self) -> str:
        return "\n".join(line if isinstance(line, str) else "\n".join(line) for line in self._lines)

    # Instructions.

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def named(self, instruction: str, into: list[str] | None = None) -> str:
        name = f"%v{next(self._numbers)}"
        (self._lines if into is None else into).append(f"{name} = {instruction}")
        return name

    def once(self, key: Any, make: Any) -> Any:
        """`make()`, or what it gave for the same key at a place that every path to here has passed."""
        if (found := self._known.get(key)) is None:
            found = self._known[key] = make()
        return found

    def pure(self, instruction: str, dtype: np.dtype, varying: bool) -> Value:
        return Value(self, self.once(instruction, lambda: self.named(instruction)), dtype, varying)

    def type(self, dtype: np.dtype, varying: bool) -> str:
        return f"<{self.width} x {scalar_type(dtype)}>" if varying else scalar_type(dtype)

    def constant(self, number: Any, dtype: Any) -> Value:
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            number = float(dtype.type(number))
            return Value(self, f"0x{struct.unpack('<Q', struct.pack('<d', number))[0]:016X}", dtype, False, number)
        size = 2 if dtype.kind == "b" else 256**dtype.itemsize
        lowest = -size // 2 if dtype.kind == "i" else 0
        number = (int(number) - lowest) % size + lowest
        return Value(self, str(number), dtype, False, number)

    def value(self, given: Any, dtype: np.dtype = INDEX) -> Value:
        return self.local(given) if isinstance(given, Value) else self.constant(given, dtype)

    def spread(self, value: Value) -> Value:
        """`value` in every lane."""
        if value.varying or not self.vectorised:
            return self.local(value)
        if value.constant is not None:
            return Value(self, f"splat ({value.typed})", value.dtype, True)
        vector = self.type(value.dtype, True)
        first = self.pure(f"insertelement {vector} poison, {value.typed}, i32 0", value.dtype, True)
        return self.pure(
            f"shufflevector {first.typed}, {vector} poison, <{self.width} x i32> zeroinitializer", value.dtype, True
        )

    def alike(self, *given: Any) -> list[Value]:
        """Values or Python's numbers, as all vectors or all scalars. A number takes the type of the last value."""
        dtype = next(each.dtype for each in reversed(given) if isinstance(each, Value))
        values = [self.value(each, dtype) for each in given]
        return list(map(self.spread, values)) if any(value.varying for value in values) else values

    def binary(self, instruction: str, first: Any, second: Any) -> Value:
        first, second = self.alike(first, second)
        if first.dtype.kind == "f":
            instruction = _INSTRUCTIONS.get(instruction, instruction)
        return self.pure(f"{instruction} {first.typed}, {second.name}", first.dtype, first.varying)

    def compare(self, direction: str, first: Any, second: Any) -> Value:
        first, second = self.alike(first, second)
        if first.dtype.kind == "f":
            test = "fcmp u" if direction == "ne" else "fcmp o"
        else:
            test = "icmp " if direction in ("eq", "ne") else "icmp s" if first.dtype.kind == "i" else "icmp u"
        return self.pure(f"{test}{direction} {first.typed}, {second.name}", BOOL, first.varying)

    def select(self, flag: Value | bool, chosen: Any, otherwise: Any) -> Value:
        known = flag.constant if isinstance(flag, Value) else flag
        if known is not None:
            dtype = next((each.dtype for each in (chosen, otherwise) if isinstance(each, Value)), INDEX)
            return self.value(chosen if known else otherwise, dtype)
        flag, chosen, otherwise = self.alike(flag, *self.alike(chosen, otherwise))
        return self.pure(f"select {flag.typed}, {chosen.typed}, {otherwise.typed}", chosen.dtype, flag.varying)

    def intrinsic(self, name: str, *given: Any, flag: bool = False) -> Value:
        """One of LLVM's, on values of one type. Some take a last `flag`, which is given as false."""
        values = self.alike(*given)
        dtype, varying = values[0].dtype, values[0].varying
        kind = self.type(dtype, varying)
        function = (
            f"{kind} @llvm.{name}.{f'v{self.width}' * varying}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
        )
        self.declarations.add(f"declare {function}({', '.join([kind] * len(values) + ['i1'] * flag)})")
        arguments = [value.typed for value in values] + ["i1 false"] * flag
        return self.pure(f"call {function}({', '.join(arguments)})", dtype, varying)

    # Lanes.

    @property
    def vectorised(self) -> bool:
        return self.width > 1 and self._lanes is None

    @property
    def lane(self) -> Value:
        """The run at hand, where code is not `vectorised`."""
        return self._lanes.lane if self._lanes else self.constant(0, WIDE)

    def local(self, value: Value) -> Value:
        """`value`; or inside `each_lane`, the present run's part of it."""
        if not value.varying or (loop := self._lanes) is None:
            return value
        if value.name not in loop.loaded:
            stored = "i8" if value.dtype.kind == "b" else scalar_type(value.dtype)
            vector, slot = f"<{self.width} x {stored}>", self.allocate(f"<{self.width} x {stored}>")
            whole = (
                self.named(f"zext {value.typed} to {vector}", loop.before) if value.dtype.kind == "b" else value.name
            )
            loop.before.append(f"store {vector} {whole}, ptr {slot}")
            place = self.named(f"getelementptr {stored}, ptr {slot}, {loop.lane.typed}", loop.first)
            part = self.named(f"load {stored}, ptr {place}", loop.first)
            loop.loaded[value.name] = (
                self.named(f"trunc i8 {part} to i1", loop.first) if value.dtype.kind == "b" else part
            )
        return Value(self, loop.loaded[value.name], value.dtype)

    def uniform(self, value: Value) -> Value:
        """A value that is known to be the same in all the runs that are active, as a scalar."""
        if not (value := self.local(value)).varying:
            return value
        lane = "i32 0" if self.mask is None else self.intrinsic("cttz", self._bits(self.mask), flag=True).typed
        return self.pure(f"extractelement {value.typed}, {lane}", value.dtype, False)

    def active(self, flag: Value) -> Value:
        return flag if self.mask is None else flag & self.mask

    def in_any_lane(self, flag: Value) -> Value:
        return self._bits(flag).differs(0) if flag.varying else flag

    def _bits(self, flags: Value) -> Value:
        packed = self.pure(f"bitcast {flags.typed} to i{self.width}", WIDE, False)
        return self.pure(f"zext i{self.width} {packed.name} to i64", WIDE, False)

    @contextlib.contextmanager
    def each_lane(self) -> Iterator[None]:
        """What is written inside is scalar code, done for one active run after another."""
        if not self.vectorised:
            yield
            return
        before, first, mask = list[str](), list[str](), self.mask
        self._lines.append(before)
        turns = self.count(self.width, WIDE) if mask is None else self._set_bits(self._bits(mask))
        with turns as lane:
            self._lines.append(first)
            self._lanes, self.mask = _LaneLoop(lane, before, first, {}), None
            yield
            self._lanes, self.mask = None, mask

    @contextlib.contextmanager
    def _set_bits(self, bits: Value) -> Iterator[Value]:
        left = self.variable(bits)
        with self.loop() as go_on_if:
            bits = left.get()
            go_on_if(bits.differs(0))
            left.set(bits & (bits - 1))
            yield self.intrinsic("cttz", bits, flag=True)

    # Control flow.

    def at_entry(self, instruction: str) -> str:
        return self.named(instruction, self._entry)

    def allocate(self, kind: str) -> str:
        return self.at_entry(f"alloca {kind}")

    def variable(self, first: Value, varying: bool = False) -> "Variable":
        varying = varying and self.vectorised
        variable = Variable(self, self.allocate(self.type(first.dtype, varying)), first.dtype, varying)
        variable.set(first)
        return variable

    @contextlib.contextmanager
    def masked(self, mask: Value | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    @contextlib.contextmanager
    def when(self, flag: Value) -> Iterator[None]:
        number = next(self._numbers)
        self.emit(f"br {flag.typed}, label %then{number}, label %end{number}\nthen{number}:")
        with self._scope():
            yield
        self.emit(f"br label %end{number}\nend{number}:")

    @contextlib.contextmanager
    def loop(self, is_row: bool = False) -> Iterator[Any]:
        """Gives a function to call once, with the flag that says whether to take the rest of the turn."""
        number = next(self._numbers)
        self.emit(f"br label %test{number}\ntest{number}:")
        self.loops_begun += 1
        with self._scope():
            yield lambda flag: self.emit(f"br {flag.typed}, label %body{number}, label %end{number}\nbody{number}:")
        self.emit(f"br label %test{number}{f', !llvm.loop {ROW_LOOP}' * is_row}\nend{number}:")

    @contextlib.contextmanager
    def count(self, times: int, dtype: np.dtype = INDEX, is_row: bool = False) -> Iterator[Value]:
        counter = self.variable(self.constant(0, dtype))
        with self.loop(is_row) as go_on_if:
            number = counter.get()
            go_on_if(number < times)
            counter.set(self.binary("add nuw nsw", number, 1))
            yield number

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents


@dataclass
class Variable:
    """A place on the stack, which LLVM turns into a register."""

    code: Builder
    slot: str
    dtype: np.dtype
    varying: bool

    def get(self) -> Value:
        name = self.code.named(f"load {self.code.type(self.dtype, self.varying)}, ptr {self.slot}")
        return Value(self.code, name, self.dtype, self.varying)

    def set(self, value: Value) -> None:
        value = self.code.spread(value) if self.varying else self.code.uniform(value)
        self.code.emit(f"store {value.typed}, ptr {self.slot}")
