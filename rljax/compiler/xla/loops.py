"""Loops and branches in the forms that XLA runs best on each device. A kernel gets the plain ones."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from rljax.compiler.device import on_gpu

BURST, _UNROLLED = 20, 5  # a burst divides the windows of a round number of steps


def branch[T](needed: jax.Array, change: Callable[[Any, T], T], context: Any, state: T) -> T:
    """`change(context, state)` if it is `needed`. `change` may close over nothing that is traced."""

    def by_branch(needed: jax.Array, context: Any, state: T) -> T:
        return lax.cond(needed, lambda state: change(context, state), lambda same: same, state)

    def by_loop(needed: jax.Array, context: Any, state: T) -> T:
        def once(loop: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
            needed, state = loop
            return jnp.zeros_like(needed), change(context, state)

        _, state = lax.while_loop(lambda loop: loop[0], once, (needed, state))
        return state

    # On a CPU, XLA copies the state through a branch but not through a loop, which `grad` cannot go back through.
    either = jax.custom_jvp(lambda *given: lax.platform_dependent(*given, cpu=by_loop, default=by_branch))
    either.defjvp(lambda primals, tangents: jax.jvp(by_branch, primals, tangents))
    return either(needed, context, state)


def repeat[T](first: jax.Array, end: jax.Array, body: Callable[[jax.Array, T], T], state: T) -> T:
    """`lax.fori_loop`. A GPU asks the host after each turn of a loop of unknown length, so there it goes in bursts."""
    # With a table or two, a turn has so few kernels that the loop's own would count.
    light = sum(jnp.ndim(leaf) > 0 for leaf in jax.tree.leaves(state)) <= 2

    def burst(number: jax.Array, state: T) -> T:
        def turn(offset: jax.Array, state: T) -> T:
            return lax.optimization_barrier(body(first + number * BURST + jnp.int32(offset), state))

        return lax.fori_loop(0, BURST, turn, state, unroll=_UNROLLED if light else 1)

    def in_bursts(state: T) -> T:
        bursts = (end - first) // BURST
        return lax.fori_loop(first + bursts * BURST, end, body, lax.fori_loop(0, bursts, burst, state))

    return _on_gpu_or(in_bursts, lambda state: lax.fori_loop(first, end, body, state), state)


def repeat_at_most[T](most: int, first: jax.Array, end: jax.Array, body: Callable[[jax.Array, T], T], state: T) -> T:
    """`lax.fori_loop` of at most `most` turns, which a GPU can take without asking the host."""

    def turn(offset: jax.Array, state: T) -> T:
        number = first + jnp.int32(offset)
        return lax.cond(number < end, lambda state: body(number, state), lambda same: same, state)

    if not on_gpu():
        return lax.fori_loop(first, end, body, state)
    return turn(jnp.int32(0), state) if most == 1 else lax.fori_loop(0, most, turn, state)


def kept_inside[T](turn: jax.Array, values: T) -> T:
    """`values`, tied to a loop's `turn`. XLA would move work on them out of a loop that mostly has no turn at all."""
    return lax.optimization_barrier((turn, values))[1]


def _on_gpu_or[T](for_gpu: Callable[[T], T], plain: Callable[[T], T], state: T) -> T:
    """A kernel gets the plain form, on a GPU too."""
    return lax.platform_dependent(state, tpu=plain, default=for_gpu) if on_gpu() else plain(state)
