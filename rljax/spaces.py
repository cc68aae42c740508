"""The shapes and bounds of observations and of continuous actions."""

import collections
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rljax.base.errors import UsageError

MASK = "action_mask"
"""An observation's entry or field of this name holds `[A]` flags of the actions that may be taken."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Box:
    """An array between two bounds, each a number or an array. Without `shape`, it has theirs."""

    low: Any = -math.inf
    high: Any = math.inf
    shape: Any = None
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        low, high = np.asarray(self.low, float), np.asarray(self.high, float)
        try:
            shape = np.broadcast_shapes(low.shape, high.shape) if self.shape is None else self.shape
            fits = np.broadcast_to(low <= high, shape)
        except ValueError:
            raise UsageError(f"bounds of shapes {low.shape} and {high.shape} do not fit {self.shape}") from None
        if not fits.all():
            raise UsageError(f"a Box needs low <= high, not {self.low} and {self.high}")
        fields = {"low": _hashable(low), "high": _hashable(high), "shape": fits.shape}
        for name, value in (fields | {"dtype": np.dtype(self.dtype).name}).items():
            object.__setattr__(self, name, value)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`low` and `high`, each with the whole shape."""
        return np.broadcast_to(np.float32(self.low), self.shape), np.broadcast_to(np.float32(self.high), self.shape)

    def clip(self, values: Any) -> jax.Array:
        return jnp.clip(values, *self.bounds).astype(self.dtype)


def _hashable(bound: Any) -> Any:
    return float(bound.flat[0]) if len(np.unique(bound)) == 1 else tuple(map(_nested, bound))


def _nested(values: np.ndarray) -> Any:
    return tuple(map(_nested, values)) if values.ndim else float(values)


def map_boxes(function: Any, space: Any, *trees: Any) -> Any:
    """`jax.tree.map` over a pytree of boxes."""
    return jax.tree.map(function, space, *trees, is_leaf=lambda part: isinstance(part, Box))


def boxes(space: Any) -> list[Box]:
    return jax.tree.leaves(space, is_leaf=lambda part: isinstance(part, Box))


def as_boxes(space: Any) -> Any:
    """A pytree of boxes, from one in which examples or `jax.ShapeDtypeStruct`s may stand for unbounded ones."""

    def box(part: Any) -> Box:
        return part if isinstance(part, Box) else Box(shape=np.shape(part), dtype=jnp.result_type(part))

    return map_boxes(box, space)


def zeros(space: Any, *leading: int) -> Any:
    return map_boxes(lambda box: jnp.zeros((*leading, *box.shape), box.dtype), space)


def parts_of(space: Any, obs: Any) -> list[np.ndarray]:
    """The arrays of an observation that a user gave, in the order of `boxes`. Fields may come as a dict's entries."""
    if isinstance(space, Box):
        return [np.asarray(obs)]
    children = jax.tree.flatten_with_path(space, is_leaf=lambda part: part is not space)[0]
    names = [jax.tree_util.keystr(path, simple=True) for path, _ in children]
    if isinstance(obs, Mapping) and set(map(str, obs)) == set(names):
        given = list(map({str(key): part for key, part in obs.items()}.get, names))
    elif isinstance(obs, tuple | list) and isinstance(space, tuple | list) and len(obs) == len(names):
        given = list(obs)
    elif all(hasattr(obs, name) for name in names):
        given = [getattr(obs, name) for name in names]
    else:
        raise UsageError(f"an observation must have the parts {', '.join(names)}")
    return [part for (_, child), each in zip(children, given, strict=True) for part in parts_of(child, each)]


def mask_of(obs: Any) -> Any:
    """The action mask in an observation, or in its space; None if it has none."""
    return obs.get(MASK) if isinstance(obs, Mapping) else getattr(obs, MASK, None)


def to_json(space: Any) -> Any:
    """Code is never stored, so a class of the user's comes back as a named tuple with the same fields."""
    if space is None or isinstance(space, Box):
        return space and {"box": [np.asarray(part).tolist() for part in dataclasses.astuple(space)]}
    children = jax.tree.flatten_with_path(space, is_leaf=lambda part: part is not space)[0]
    kind = "dict" if isinstance(space, Mapping) else type(space).__name__ if type(space) in (tuple, list) else "fields"
    return {kind: [[jax.tree_util.keystr(path, simple=True), to_json(child)] for path, child in children]}


def from_json(stored: Any) -> Any:
    if stored is None:
        return None
    ((kind, parts),) = stored.items()
    if kind == "box":
        return Box(*parts)
    children = {name: from_json(child) for name, child in parts}
    if kind == "fields":
        return collections.namedtuple("Observation", children, rename=True)(*children.values())  # type: ignore
    return children if kind == "dict" else {"tuple": tuple, "list": list}[kind](children.values())
