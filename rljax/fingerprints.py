"""Descriptions of objects that stay the same from one process to the next."""

import dataclasses
import functools
import hashlib
import inspect
import json
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np


def describe(value: Any, within: tuple[int, ...] = ()) -> Any:
    """`value` as JSON. An array becomes its hash, and a function its name with the values that it closes over."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.ascontiguousarray(value)
        return f"{array.dtype}{list(np.shape(value))} sha256:{hashlib.sha256(array).hexdigest()[:32]}"
    if id(value) in within or isinstance(value, type):
        return getattr(value, "__qualname__", type(value).__qualname__)
    inner = functools.partial(describe, within=(*within, id(value)))
    if dataclasses.is_dataclass(value):
        fields = {field.name: inner(getattr(value, field.name, None)) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [inner(item) for item in value]
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        # A lambda's name says nothing, so its constants and the names that it calls stand in.
        body = [value.__code__.co_consts, value.__code__.co_names] if value.__name__ == "<lambda>" else []
        return {"function": value.__qualname__, "with": inner([*body, inspect.getclosurevars(value).nonlocals])}
    return type(value).__name__ if inspect.iscode(value) else re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def digest(value: Any) -> str:
    """A hash of `describe(value)`."""
    return hashlib.sha256(json.dumps(describe(value), sort_keys=True).encode()).hexdigest()
