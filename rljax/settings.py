"""Settings of environments and agents: how they are declared, checked on the host and changed by name."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from flax import struct

from rljax.base.errors import UsageError, unknown

MAX_COUNT = 2**31 - 1
MAX_FLOAT = float(np.finfo(np.float32).max)
_NUMBERS = (float, int)  # asking for these first saves much time in a sweep of thousands of worlds
Check = Callable[[Any], Any]
"""Returns a value in its plain form, or raises `ValueError` with what the value must be."""


def number(low: float = -MAX_FLOAT, high: float = MAX_FLOAT, *, above: bool = False) -> Check:
    """A finite number from `low` (or `above` it) to `high`."""
    if high < MAX_FLOAT:
        wanted = f"a number from {low:g} to {high:g}"
    else:
        wanted = "a finite number" + ("" if low == -MAX_FLOAT else f" {'above' if above else 'of at least'} {low:g}")

    def check(value: Any) -> float:
        if not _is_real(value) or not low <= value <= high or (above and value == low):
            raise ValueError(wanted)
        return float(value)

    return check


def count(low: int = 0, high: int = MAX_COUNT) -> Check:
    """A whole number from `low` to `high`."""

    def check(value: Any) -> int:
        if not _is_real(value) or not low <= value <= high or value != math.floor(value):
            raise ValueError(f"a whole number from {low:,} to {high:,}")
        return int(value)

    return check


def one_of(*choices: Any) -> Check:
    """One of a few values."""

    def check(value: Any) -> Any:
        if value not in choices:
            raise ValueError(" or ".join(str(choice).lower() for choice in choices))
        return choices[choices.index(value)]

    return check


def widths(value: Any) -> tuple[int, ...]:
    """Layer widths: a sequence, one number, or text such as "64x64"."""
    parts = value if isinstance(value, tuple | list) else str(value).lower().split("x")
    if not parts or not all(str(part).isdecimal() and 1 <= int(part) <= 65_536 for part in parts):
        raise ValueError("layer widths from 1 to 65,536, such as 64x64")
    return tuple(map(int, parts))


fraction = number(0, 1)
positive = number(0, above=True)
flag = one_of(True, False)


def setting(default: Any, check: Check, doc: str, *, static: bool = False) -> Any:
    """Declare a field that users set and sweep. It is `static` only if it changes a shape or the program."""
    return struct.field(pytree_node=not static, default=default, metadata={"check": check, "doc": doc})


def code_setting(default: Any, check: Check, doc: str) -> Any:
    """Declare a field that holds code, such as a network. It is swept under labels, and is not stored."""
    return struct.field(pytree_node=False, default=default, metadata={"code": check, "doc": doc})


def code_fields(subject: Any) -> dict[str, Any]:
    return _code_fields(subject.__class__)


@functools.cache
def _code_fields(cls: Any) -> dict[str, Any]:
    return {field.name: field for field in dataclasses.fields(cls) if "code" in field.metadata}


def declared(subject: Any) -> dict[str, Any]:
    """An environment's or agent's settings: fields made by `setting`, and any other whose default is a plain number."""
    return _declared(subject.__class__)


@functools.cache
def _declared(cls: Any) -> dict[str, Any]:
    fields = dataclasses.fields(cls)
    return {f.name: f for f in fields if "check" in f.metadata or isinstance(f.default, int | float)}


def checked(name: str, value: Any, check: Check) -> Any:
    """`value` in its plain form, or a `UsageError` that names the setting."""
    if type(value) not in _NUMBERS and isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    try:
        return check(value)
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"{name} must be {error}, not {' '.join(repr(value).split())[:80]}") from None


def configure[T](subject: T, changes: Mapping[str, Any], prefix: str = "") -> T:
    """A copy of an environment or agent with `changes` made, and every setting that is not traced checked."""
    fields = declared(subject) | code_fields(subject)
    for name in changes:
        if name not in fields:
            raise unknown("setting", prefix + name, [prefix + known for known in fields])
    values = {}
    for name, field in fields.items():
        value = changes[name] if name in changes else getattr(subject, name)
        unset = value is None and field.default is None
        if not unset and (type(value) in _NUMBERS or not isinstance(value, jax.core.Tracer)):
            check = field.metadata.get("check") or field.metadata.get("code") or _check_like(field.default)
            value = checked(prefix + name, value, check)
        if value is not getattr(subject, name):
            values[name] = value
    return dataclasses.replace(subject, **values) if values else subject  # type: ignore[type-var]


def shown(subject: Any, name: str) -> Any:
    """A setting's value as users write it, fit for a table's cell."""
    value = getattr(subject, name)
    return _label(value) if name in code_fields(subject) else shown_value(name, value)


def shown_value(name: str, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return "x".join(map(str, value))
    return None if name == "time_limit" and value == MAX_COUNT else value


def _label(code: Any) -> Any:
    """A function's name; or a module's or a partial function's, with the plain arguments that were chosen."""
    if isinstance(code, functools.partial):
        name, given = _label(code.func), code.keywords
    elif dataclasses.is_dataclass(code):
        fields = [f for f in dataclasses.fields(code) if f.name not in ("parent", "name")]
        name, given = type(code).__name__, {f.name: v for f in fields if (v := getattr(code, f.name)) is not f.default}
    else:
        return None if code is None else getattr(code, "__name__", type(code).__name__).strip("<>")
    plain = [f"{key}={value}" for key, value in given.items() if isinstance(value, int | float | str | tuple)]
    return name + f"({', '.join(plain)})" * bool(plain)


def _is_real(value: Any) -> bool:
    return isinstance(value, float | int) and not isinstance(value, bool)


def _check_like(default: float) -> Check:
    return flag if isinstance(default, bool) else count(-MAX_COUNT) if isinstance(default, int) else number()
