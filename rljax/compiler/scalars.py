"""StableHLO's elementwise operations, with XLA's answers where LLVM's would be undefined."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from rljax.compiler import elementary
from rljax.compiler.builder import Value
from rljax.compiler.program import Op, Unsupported


def function_of(op: Op) -> Callable[..., Value]:
    """What `op` does to one element of each operand."""
    source, target = op.operands[-1].dtype, op.results[0].dtype
    if op.name == "compare":
        key = _rank if op.attributes.get("compare_type") == "totalorder" else lambda value: value
        return lambda first, second: first.code.compare(op.attributes["comparison_direction"], key(first), key(second))
    if op.name == "convert":
        return functools.partial(convert, dtype=target)
    if op.name == "bitcast_convert" and source.itemsize == target.itemsize:
        return lambda value: value.view(target)
    functions = _ON_FLOATS if source.kind == "f" else _ON_FLAGS if source.kind == "b" else _ON_INTEGERS
    if op.name not in functions:
        raise Unsupported(f"it uses {op.name} on {source}")
    return functions[op.name]


def convert(value: Value, dtype: np.dtype) -> Value:
    source = value.dtype
    if dtype.kind == "b":
        return value.differs(0)
    if source.kind == "b" and dtype.kind == "f":
        return value.code.select(value, value.code.constant(1, dtype), 0)
    if source.kind != "f":
        signed = source.kind == "i"
        if dtype.kind == "f":
            return value.cast("sitofp" if signed else "uitofp", dtype)
        return value.cast("trunc" if dtype.itemsize < source.itemsize else "sext" if signed else "zext", dtype)
    if dtype.kind == "f":
        return value.cast("fptrunc" if dtype.itemsize < source.itemsize else "fpext", dtype)
    # Out of range it saturates, and NaN becomes 0.
    code, limits = value.code, np.iinfo(dtype)
    whole = value.cast("fptosi" if dtype.kind == "i" else "fptoui", dtype)
    whole = code.select(value >= float(limits.max), limits.max, code.select(value <= limits.min, limits.min, whole))
    return code.select(value.differs(value), 0, whole)


def _rank(value: Value) -> Value:
    """A whole number that puts all floats in order, NaN and -0 included."""
    bits = value.view(f"i{value.dtype.itemsize}")
    return value.code.select(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _intrinsic(name: str, flag: bool = False) -> Callable[..., Value]:
    return lambda *values: values[0].code.intrinsic(name, *values, flag=flag)


def _select(flag: Value, chosen: Value, otherwise: Value) -> Value:
    return flag.code.select(flag, chosen, otherwise)


def _extreme(name: str) -> Callable[[Value, Value], Value]:
    def extreme(first: Value, second: Value) -> Value:
        code = first.code
        if first.dtype.kind != "f":
            return code.intrinsic(("s" if first.dtype.kind == "i" else "u") + name, first, second)
        # With every bit set a float is NaN. This way a processor uses its own maximum, and takes no branch.
        found = code.select(second > first if name == "max" else second < first, second, first)
        bits = f"i{first.dtype.itemsize}"
        return (found.view(bits) | second.differs(second).cast("sext", bits)).view(first.dtype)

    return extreme


_maximum, _minimum = _extreme("max"), _extreme("min")


def _division(first: Value, second: Value, instruction: str) -> Value:
    """x / 0 has every bit set, and x % 0 is x. The lowest number over -1 is itself."""
    code, signed = first.code, first.dtype.kind == "i"
    unsafe = second.equals(0) | (first.equals(np.iinfo(first.dtype).min) & second.equals(-1) if signed else False)
    found = code.binary(("s" if signed else "u") + instruction, first, code.select(unsafe, 1, second))
    return code.select(second.equals(0), -1 if instruction == "div" else first, found)


def _shift(value: Value, by: Value, instruction: str) -> Value:
    """Past the width, every bit has gone."""
    code, bits, by = value.code, 8 * value.dtype.itemsize, by.view(f"u{value.dtype.itemsize}")
    if by.constant is not None and by.constant < bits:
        return code.binary(instruction, value, by)
    shifted = code.binary(instruction, value, code.intrinsic("umin", by, bits - 1))
    return shifted if instruction == "ashr" else code.select(by < bits, shifted, 0)


def _high_product(first: Value, second: Value) -> Value:
    if first.dtype.itemsize == 8:
        raise Unsupported("it uses mulhi on 64 bits")
    wide = np.dtype(f"{first.dtype.kind}{2 * first.dtype.itemsize}")
    return convert((convert(first, wide) * convert(second, wide)) >> (8 * first.dtype.itemsize), first.dtype)


def _round_away(value: Value) -> Value:
    code = value.code
    whole = code.intrinsic("trunc", value)
    away = whole + code.intrinsic("copysign", 1, value)
    return code.select(code.intrinsic("fabs", value - whole) >= 0.5, away, whole)


def _next_after(value: Value, toward: Value) -> Value:
    code, whole = value.code, f"i{value.dtype.itemsize}"
    outward = (value < toward).equals(value > 0)
    step = code.select(outward, value.view(whole) + 1, value.view(whole) - 1).view(value.dtype)
    least = code.intrinsic("copysign", code.constant(1, whole).view(value.dtype), toward)
    found = code.select(value.equals(toward), toward, code.select(value.equals(0), least, step))
    return code.select(value.differs(value) | toward.differs(toward), math.nan, found)


_ON_NUMBERS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "square": lambda value: value * value,
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp": lambda low, value, high: _minimum(_maximum(value, low), high),
    "select": _select,
}
_ON_BITS: dict[str, Callable[..., Value]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
}
_ON_FLAGS: dict[str, Callable[..., Value]] = _ON_BITS | {"select": _select}
_ON_FLAGS |= dict.fromkeys(("add", "maximum"), operator.or_) | dict.fromkeys(("multiply", "minimum"), operator.and_)
_ON_INTEGERS: dict[str, Callable[..., Value]] = {
    **_ON_NUMBERS,
    **_ON_BITS,
    "negate": lambda value: 0 - value,
    "abs": _intrinsic("abs", flag=True),
    "sign": lambda value: convert(value > 0, value.dtype) - convert(value < 0, value.dtype),
    "divide": functools.partial(_division, instruction="div"),
    "remainder": functools.partial(_division, instruction="rem"),
    "shift_left": functools.partial(_shift, instruction="shl"),
    "shift_right_logical": functools.partial(_shift, instruction="lshr"),
    "shift_right_arithmetic": functools.partial(_shift, instruction="ashr"),
    "mulhi": _high_product,
    "popcnt": _intrinsic("ctpop"),
    "count_leading_zeros": _intrinsic("ctlz", flag=True),
}
_ON_FLOATS: dict[str, Callable[..., Value]] = {
    **_ON_NUMBERS,
    "negate": lambda value: -0.0 - value,
    "abs": _intrinsic("fabs"),
    "sign": lambda value: _select((value > 0) | (value < 0), value.code.intrinsic("copysign", 1, value), value),
    "divide": operator.truediv,
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "round_nearest_even": _intrinsic("rint"),
    "round_nearest_afz": _round_away,
    "next_after": _next_after,
    "is_finite": lambda value: value.code.intrinsic("fabs", value) < math.inf,
    "sqrt": _intrinsic("sqrt"),
    "rsqrt": lambda value: 1 / value.code.intrinsic("sqrt", value),
    "exponential": elementary.exp,
    "exponential_minus_one": elementary.expm1,
    "log": elementary.log,
    "log_plus_one": elementary.log1p,
    "sine": elementary.sin,
    "cosine": elementary.cos,
    "remainder": elementary.remainder,
    "tanh": elementary.tanh,
    "logistic": elementary.logistic,
    "power": elementary.power,
    "exp2": elementary.exp2,
    "log2": elementary.log2,
}
