"""Helpers that keep code for one run fast when `vmap` makes it many."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

T = TypeVar("T")
_BURST = 10  # divides the windows of a round number of steps


def computed_once(value: T) -> T:
    """`value`, stored. XLA's CPU backend would otherwise work it out again in every kernel that reads it."""
    return lax.platform_dependent(value, cpu=lax.optimization_barrier, default=lambda same: same)


def after(earlier: jax.Array, index: ArrayLike) -> jax.Array:
    """`index`, made to wait for `earlier`. XLA's CPU backend fuses a loop only if it reads large tables in turn."""
    return (earlier.ravel()[0] > jnp.inf) + index


@jax.custom_batching.custom_vmap
def in_any_run(flag: jax.Array) -> jax.Array:
    """`flag`; under `vmap`, whether it holds in any run. A loop on it stays one loop, with no select of its state."""
    return flag


@in_any_run.def_vmap
def _in_any_run_of_batch(size: int, batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_run(jnp.any(flags, axis=0)), False


def if_any_run(flag: ArrayLike, change: Callable[[T], T], state: T) -> T:
    """`change(state)` if `flag` holds in any run. `change` must leave the meaning of the other runs' state alone."""
    # A loop of at most one turn updates in place, where `lax.cond` copies.
    start = in_any_run(jnp.asarray(flag)), state
    return lax.while_loop(lambda loop: loop[0], lambda loop: (jnp.bool_(False), change(loop[1])), start)[1]


def repeat(first: jax.Array, end: jax.Array, body: Callable[[jax.Array, T], T], state: T) -> T:
    """`lax.fori_loop`. A GPU asks the host after each turn of a loop of unknown length, so there it goes in bursts."""

    def in_bursts(state: T) -> T:
        def burst(number: jax.Array, state: T) -> T:
            start = first + number * _BURST
            return lax.fori_loop(0, _BURST, lambda turn, state: body(start + jnp.int32(turn), state), state)

        bursts = (end - first) // _BURST
        return lax.fori_loop(first + bursts * _BURST, end, body, lax.fori_loop(0, bursts, burst, state))

    return in_bursts(state) if on_gpu() else lax.fori_loop(first, end, body, state)


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def select(flag: ArrayLike, chosen: T, otherwise: T) -> T:
    """`jnp.where` over two pytrees."""

    def leaf(first: Any, second: Any) -> jax.Array:
        return jnp.where(flag, first, second)

    return jax.tree.map(leaf, chosen, otherwise)
