"""Hints to XLA, mostly for its CPU backend. They change no value, and a kernel never sees them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from rljax.compiler.device import on_cpu

FUSES_LOOPS = jax.__version_info__ >= (0, 12)
"""Whether XLA turns a whole loop into one CPU kernel. Before that, each operation of each step has a launch cost."""
_CHEAP_TO_COPY = 4096  # entries, beside what a loop gains by being fused


def computed_once[T](value: T) -> T:
    """`value`, stored. XLA would otherwise work it out again in every kernel that reads it."""
    return _hinted(value, _stored)


def once_if_batched[T](value: T) -> T:
    """`computed_once` under `vmap`. In a single run it would keep XLA from fusing the loop."""
    return _hinted(value, _until_batched) if FUSES_LOOPS else value


def all_at_once[T](values: T, entries: int) -> T:
    """`values`, of which none can index a table of so many `entries` until all are stored."""
    if FUSES_LOOPS and entries <= _CHEAP_TO_COPY:
        return once_if_batched(values)
    return lax.optimization_barrier(values if FUSES_LOOPS else _hinted(values, _tied))


def _until_batched(*arrays: jax.Array) -> Sequence[jax.Array]:
    return arrays


def _stored(*arrays: jax.Array) -> Sequence[jax.Array]:
    return lax.optimization_barrier(arrays if FUSES_LOOPS else tuple(map(_seemingly_costly, arrays)))


def _tied(*arrays: jax.Array) -> Sequence[jax.Array]:
    """Older XLA drops barriers. So whole numbers are multiplied by a 1 that is made from the bits of all."""
    bits = _stored(*(array.view(f"u{array.dtype.itemsize}") for array in arrays))
    one = _seemingly_costly((sum((each.ravel()[:1].sum() for each in bits), jnp.uint32(0)) | 1) & 1)
    return [
        (each if array.dtype.kind == "f" else each * one.astype(each.dtype)).view(array.dtype)
        for each, array in zip(bits, arrays, strict=True)
    ]


def _seemingly_costly(value: jax.Array) -> jax.Array:
    """Whole numbers divided by 1. Older XLA drops barriers, but never repeats a division; LLVM then removes it."""
    return lax.div(value, (value | 1) & 1) if jnp.issubdtype(value.dtype, jnp.integer) else value


def _hinted[T](value: T, on_cpu: Callable[..., Any]) -> T:
    leaves, structure = jax.tree.flatten(value)
    return jax.tree.unflatten(structure, _hint.bind(*map(jnp.asarray, leaves), on_cpu=on_cpu))


def _batched(arrays: Any, axes: Any, *, on_cpu: Any) -> tuple[Any, Any]:
    several = any(axis is not None and array.shape[axis] > 1 for array, axis in zip(arrays, axes, strict=True))
    return _hint.bind(*arrays, on_cpu=_stored if several and on_cpu is _until_batched else on_cpu), axes


def _lowered(context: Any, *operands: Any, on_cpu: Any) -> Any:
    return operands if on_cpu is _until_batched else mlir.lower_fun(on_cpu)(context, *operands)


_hint = core.Primitive("hint")
"""The identity, which costs next to nothing to trace. In a CPU's program it becomes `on_cpu`."""
_hint.multiple_results = True
_hint.def_impl(lambda *arrays, on_cpu: arrays)
_hint.def_abstract_eval(lambda *types, on_cpu: types)
ad.primitive_jvps[_hint] = lambda arrays, tangents, on_cpu: (_hint.bind(*arrays, on_cpu=on_cpu), tangents)
batching.primitive_batchers[_hint] = _batched
mlir.register_lowering(_hint, lambda context, *operands, on_cpu: operands)
mlir.register_lowering(_hint, _lowered, "cpu")


def compiler_options() -> dict[str, Any]:
    """Options for one program; they change no global setting."""
    if not on_cpu():
        return {}
    # Our own threads keep the cores busy. Older XLA drops the barriers of `computed_once` before it fuses,
    # and if they are kept, it cannot compile a small loop that holds one.
    skipped = [
        "cpu-parallel-task-assigner",
        *([] if FUSES_LOOPS else ["cse_barrier_expander", "small-while-loop-hoisting"]),
    ]
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_multi_thread_eigen": False,
        "xla_cpu_enable_concurrency_optimized_scheduler": False,
        "xla_disable_hlo_passes": ",".join(skipped),
    }
