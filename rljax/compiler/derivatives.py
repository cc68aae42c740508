"""A clear refusal in place of JAX's error for `grad` through a loop of unknown length."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from rljax.base.errors import UsageError


def forward_only(function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
    """`function`, which works under `jvp` and `jacfwd`, and raises `UsageError` under `grad`."""
    name = name or function.__name__
    refusal = f"grad cannot go back through {name}'s loop; use jax.jacfwd or jax.jvp, which give the same derivative"

    def guarded(change: jax.Array) -> jax.Array:
        return change if change.dtype == jax.dtypes.float0 else _guard.bind(change, refusal=refusal)

    def push_forward(primals: Any, tangents: Any) -> tuple[Any, Any]:
        results, changes = jax.jvp(function, primals, tangents)
        return results, jax.tree.map(guarded, changes)

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(push_forward)
    return wrapped


def _refuse(*_: Any, refusal: str) -> Any:
    raise UsageError(refusal)


_guard = core.Primitive("forward_only")
"""The identity, with no transpose."""
_guard.def_impl(lambda change, refusal: change)
_guard.def_abstract_eval(lambda change, refusal: change)
ad.deflinear2(_guard, _refuse)
batching.defvectorized(_guard)
mlir.register_lowering(_guard, lambda context, change, refusal: [change])
