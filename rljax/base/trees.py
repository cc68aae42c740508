"""Pytrees as flat dicts of plain arrays, which is how they are stored."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

Arrays = dict[str, Any]


def named_arrays(tree: Any) -> dict[str, Any]:
    """The leaves by their paths, such as "agent.q". A random key becomes its data."""
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(path): jax.random.key_data(leaf) if is_key(leaf) else leaf for path, leaf in leaves}


def from_named_arrays(template: Any, arrays: Mapping[str, Any]) -> Any:
    """The inverse of `named_arrays`, for a tree shaped like `template`."""

    def leaf(path: Any, like: Any) -> Any:
        array = arrays[_name(path)]
        return jax.random.wrap_key_data(array, dtype=like.dtype) if is_key(like) else array

    return jax.tree.map_with_path(leaf, template)


def section(arrays: Arrays, prefix: str) -> Arrays:
    """Those whose names begin with `prefix`, without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def byte_size(tree: Any) -> int:
    """The memory that a tree of arrays, or of their shapes, takes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def strongly_typed(tree: Any) -> Any:
    """With Python's numbers as arrays of a fixed dtype, as the state of a loop needs."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(jnp.result_type(leaf)), tree)


def select[T](flag: Any, chosen: T, otherwise: T) -> T:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda first, second: jnp.where(flag, first, second), chosen, otherwise)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
