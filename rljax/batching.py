"""Branches for one run that stay fast when `vmap` makes it many, in a kernel or under XLA."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rljax.base.trees import select
from rljax.compiler.lanes import across_lanes
from rljax.compiler.xla.loops import branch


def in_any_run(flag: jax.Array) -> jax.Array:
    """Whether `flag` holds in any of the runs that go together. A loop on it needs no select of its state."""
    return across_lanes(_across_batch(flag))


@jax.custom_batching.custom_vmap
def _across_batch(flag: jax.Array) -> jax.Array:
    """`flag`; under XLA's `vmap`, whether it holds in any run."""
    return flag


@_across_batch.def_vmap
def _any_of_batch(size: int, batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return _across_batch(jnp.any(flags, axis=0)), False


@jax.custom_batching.custom_vmap
def _in_this_run(flag: jax.Array) -> jax.Array:
    """`flag`, where it is known to hold `_across_batch`."""
    return jnp.bool_(True)


@_in_this_run.def_vmap
def _in_each_run(size: int, batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return flags, batched[0]


def when[T](flag: ArrayLike, change: Callable[[T], T], state: T) -> T:
    """`change(state)` if `flag` holds, else `state`. Under `vmap` it is free if no run needs it, unlike `lax.cond`."""
    flag = jnp.asarray(flag)
    traced = jax.make_jaxpr(lambda state: select(_in_this_run(flag), change(state), state))(state)

    def changed(context: list[Any], state: T) -> T:
        return jax.tree.unflatten(
            jax.tree.structure(state), jax.core.eval_jaxpr(traced.jaxpr, context, *jax.tree.leaves(state))
        )

    return branch(_across_batch(flag), changed, list(traced.consts), state)
