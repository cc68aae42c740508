"""Settings and tables as JSON. Stored sweeps are compared by these descriptions, so their form must not change."""

import dataclasses
import functools
import hashlib
import inspect
import json
import re
from collections.abc import Mapping, Set
from typing import Any

import jax
import numpy as np

PLAIN = frozenset({type(None), bool, int, float, str})
ARRAYS = (np.ndarray, np.generic, jax.Array)


def describe(value: Any, within: tuple[int, ...] = ()) -> Any:
    """`value` as JSON. An array becomes its hash, and a library's function its name with what it closes over."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, ARRAYS) and value.dtype != object:
        is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        array = np.ascontiguousarray(jax.random.key_data(value) if is_key else value)  # type: ignore[arg-type]
        return f"{array.dtype}{list(np.shape(value))} sha256:{hashlib.sha256(array.view(np.uint8)).hexdigest()[:32]}"
    if id(value) in within or isinstance(value, type):
        return getattr(value, "__qualname__", type(value).__qualname__)
    inner = functools.partial(describe, within=(*within, id(value)))
    if dataclasses.is_dataclass(value):
        fields = {field.name: inner(getattr(value, field.name, None)) for field in _fields_that_count(value)}
        return {"type": type(value).__name__, **fields}
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, tuple | list | np.ndarray):
        return [inner(item) for item in value]
    if isinstance(value, Set):
        return sorted(map(inner, value), key=json.dumps)
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        # A lambda's name says nothing, so its constants and the names that it calls stand in.
        body = [value.__code__.co_consts, value.__code__.co_names] if value.__name__ == "<lambda>" else []
        return {"function": value.__qualname__, "with": inner([*body, closed_over(value)])}
    return type(value).__name__ if inspect.iscode(value) else without_addresses(repr(value))


def _fields_that_count(value: Any) -> list[Any]:
    """An option that a built-in network gained later is left out at its default, as it is from earlier folders."""
    fields = dataclasses.fields(value)
    return [f for f in fields if not (f.metadata.get("omitted_at_default") and getattr(value, f.name) == f.default)]


def digest(description: Any) -> str:
    """A hash of some JSON."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def is_data(value: Any) -> bool:
    """Whether `value` is only numbers, text and arrays, in plain containers."""
    if type(value) in PLAIN:
        return True
    if type(value) in (tuple, list, dict):
        return all(map(is_data, value.items() if isinstance(value, dict) else value))
    return isinstance(value, ARRAYS) and value.dtype != object


def closed_over(function: Any) -> dict[str, Any]:
    """The values in a function's closure, by name. A cell may still be empty."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != type(cell)()}


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)
