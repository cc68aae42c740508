"""exp, log and their kin from additions, products and quotients alone, so that they round alike on every machine."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rljax.compiler.builder import Value
from rljax.compiler.program import Unsupported

_LN2_HIGH = 0.693145751953125  # it has so few bits that its product with an exponent is exact
_LN2_LOW = 1.4286068203094173e-06
_HALF_PI = (1.5707963109016418, 1.5893254712295857e-08, 6.123233995736766e-17)  # likewise, with 26 bits in each of two


def exp(x: Value) -> Value:
    """2**n * e**r, where r = x - n ln 2 is small."""
    code, info = x.code, np.finfo(x.dtype)
    most = (info.maxexp + 1) * math.log(2)
    within = code.select(x > most, most, code.select(x > -most, x, -most))
    rounder = 1.5 * 2.0**info.nmant  # adding it leaves the nearest whole number in the lowest bits
    shifted = within * (1 / math.log(2)) + rounder
    n, whole = shifted - rounder, _bits(shifted) - _bits(code.constant(rounder, x.dtype))
    r = (within - n * _LN2_HIGH) - n * _LN2_LOW
    series = polynomial(r, [1 / math.factorial(k) for k in range(2, 8 if x.dtype.itemsize == 4 else 14)])
    half = code.binary("ashr", whole, 1)  # in two factors, since 2**n itself may not be a normal number
    result = (1 + (r + r * r * series)) * _power_of_two(half, x.dtype) * _power_of_two(whole - half, x.dtype)
    return code.select(x.differs(x), x, result)


def log(x: Value) -> Value:
    """n ln 2 + 2 atanh((m - 1) / (m + 1)), where x = 2**n * m and m is near 1."""
    code, info = x.code, np.finfo(x.dtype)
    whole = code.binary("ashr", _bits(x) - _bits(code.constant(math.sqrt(0.5), x.dtype)), info.nmant)
    n, f = whole.cast("sitofp", x.dtype), (_bits(x) - (whole << info.nmant)).view(x.dtype) - 1
    s = f / (f + 2)
    series = s * s * polynomial(s * s, [2 / k for k in range(3, 11 if x.dtype.itemsize == 4 else 23, 2)])
    result = n * _LN2_HIGH + (f - (s * (f - series) - n * _LN2_LOW))
    result = code.select(x < math.inf, result, x)
    return code.select(x.equals(0), -math.inf, code.select(x < 0, math.nan, result))


def exp2(x: Value) -> Value:
    """It is exact at a whole number."""
    code, most = x.code, np.finfo(x.dtype).maxexp + 1
    n = code.intrinsic("rint", code.select(x > most, most, code.select(x > -most, x, -most)))
    whole = n.cast("fptosi", _bits(x).dtype)
    half = code.binary("ashr", whole, 1)
    return exp((x - n) * math.log(2)) * _power_of_two(half, x.dtype) * _power_of_two(whole - half, x.dtype)


def log2(x: Value) -> Value:
    """It is exact at a power of two."""
    ratio = log(x) * (1 / math.log(2))
    is_power = (_bits(x) & ((1 << np.finfo(x.dtype).nmant) - 1)).equals(0)
    return x.code.select(is_power, x.code.intrinsic("rint", ratio), ratio)


def log1p(x: Value) -> Value:
    """The rounding of 1 + x is undone by the ratio of x to what was really added."""
    whole = 1 + x
    return x.code.select(whole.equals(1) | x.equals(math.inf), x, log(whole) * (x / (whole - 1)))


def expm1(x: Value) -> Value:
    terms = [1 / math.factorial(k) for k in range(2, 10 if x.dtype.itemsize == 4 else 17)]
    return x.code.select(_abs(x) < 0.5, x + x * x * polynomial(x, terms), exp(x) - 1)


def tanh(x: Value) -> Value:
    below = expm1(-2 * _abs(x))
    return x.code.intrinsic("copysign", below / (below + 2), x)


def logistic(x: Value) -> Value:
    return 1 / (1 + exp(-1 * x))


def power(base: Value, exponent: Value) -> Value:
    """In double precision, since the exponent magnifies the error of the logarithm."""
    code, wide = base.code, np.dtype(np.float64)
    size = exp(exponent.cast("fpext", wide) * log(_abs(base).cast("fpext", wide))).cast("fptrunc", base.dtype)
    size = code.select(
        exponent.equals(0) | base.equals(1) | (base.equals(-1) & _abs(exponent).equals(math.inf)), 1, size
    )
    whole = code.intrinsic("floor", exponent).equals(exponent)
    odd = whole & code.intrinsic("floor", exponent * 0.5).differs(exponent * 0.5)
    signed = code.select(odd, code.intrinsic("copysign", size, base), size)
    return code.select((base < 0) & (base > -math.inf) & ~whole, math.nan, signed)


def sin(x: Value) -> Value:
    return x.code.select(x.equals(0), x, _sine(x, 0))


def cos(x: Value) -> Value:
    return _sine(x, 1)


def _sine(x: Value, quarters: int) -> Value:
    """Of x + quarters * pi / 2. Whole quarter turns come off in double precision, exactly while x is below 2**27."""
    code, wide = x.code, x.cast("fpext", np.float64)
    shifted = wide * (2 / math.pi) + 1.5 * 2.0**52
    n, quarter = shifted - 1.5 * 2.0**52, _bits(shifted).cast("trunc", _bits(x).dtype) + quarters
    r = (((wide - n * _HALF_PI[0]) - n * _HALF_PI[1]) - n * _HALF_PI[2]).cast("fptrunc", x.dtype)
    r = code.select(_abs(r) > 1, 0, r)
    terms = range(1, 6 if x.dtype.itemsize == 4 else 10)
    odd = r + r * r * r * polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    even = 1 + r * r * polynomial(r * r, [(-1) ** k / math.factorial(2 * k) for k in terms])
    size = code.select((quarter & 1).equals(0), odd, even)
    return code.select((quarter & 2).equals(0), size, -1 * size)


def remainder(x: Value, y: Value) -> Value:
    """Exact, by long division in double precision, which has room for 28 bits of the quotient at a time."""
    if x.dtype.itemsize != 4:
        raise Unsupported(f"it uses remainder on {x.dtype}")
    code, left, divisor = x.code, x.cast("fpext", np.float64), y.cast("fpext", np.float64)
    for shift in range(252, -1, -28):
        left = left - code.intrinsic("trunc", left / (divisor * 2.0**shift)) * (divisor * 2.0**shift)
    return code.select(_abs(x) < _abs(y), x, code.intrinsic("copysign", left.cast("fptrunc", x.dtype), x))


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Lowest power first. `x` is a kernel's value or a JAX array."""
    return x * polynomial(x, coefficients[1:]) + coefficients[0] if len(coefficients) > 1 else coefficients[0]


def _abs(x: Value) -> Value:
    return x.code.intrinsic("fabs", x)


def _bits(x: Value) -> Value:
    return x.view(f"i{x.dtype.itemsize}")


def _power_of_two(n: Value, dtype: np.dtype) -> Value:
    info = np.finfo(dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).view(dtype)
