"""Hints to XLA's CPU backend. They change no value, and a kernel never sees them."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from rljax.compiler.device import on_cpu

T = TypeVar("T")
FUSES_LOOPS = jax.__version_info__ >= (0, 12)
"""Whether XLA turns a whole loop into one CPU kernel. Before that, each operation of each step has a launch cost."""


def computed_once(value: T) -> T:
    """`value`, stored. XLA would otherwise work it out again in every kernel that reads it."""

    def stored(value: T) -> T:
        return lax.optimization_barrier(value if FUSES_LOOPS else jax.tree.map(_seemingly_costly, value))

    return lax.platform_dependent(value, cpu=stored, default=lambda same: same)


def _seemingly_costly(value: jax.Array) -> jax.Array:
    """Whole numbers divided by 1. Older XLA drops barriers, but never repeats a division; LLVM then removes it."""
    return lax.div(value, (value | 1) & 1) if jnp.issubdtype(value.dtype, jnp.integer) else value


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
