"""Small dense chains, made and solved in the ways that XLA does safely and repeatably."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from rljax.compiler.device import on_gpu
from rljax.compiler.xla.hints import computed_once


def from_successors(successor: jax.Array, weight: jax.Array) -> jax.Array:
    """The `[S, S]` sums of `[K, S]` weights. A successor past the last state is dropped."""
    states = jnp.arange(successor.shape[-1])
    if on_gpu():  # which adds up a scatter in no fixed order
        return functools.reduce(jnp.add, jnp.where(successor[..., None] == states, weight[..., None], 0))
    return jnp.zeros((len(states),) * 2, weight.dtype).at[states, successor].add(weight, mode="drop")


def solve_chain(onward: jax.Array, leak: jax.Array, reward: jax.Array) -> jax.Array:
    """v = reward + onward @ v, by Gauss-Jordan elimination. Each row of `onward` sums to 1 less its `leak`.

    Each pivot is the sum of the chances of leaving, not 1 less that of staying, so no digits are lost however long the
    chain lasts. Not `jnp.linalg.solve`: batched calls of it from several threads can deadlock XLA's CPU thread pool.
    """
    states, places = len(reward), jnp.arange(len(reward) + 2)

    def remove_state(state: jax.Array, rows: jax.Array) -> jax.Array:
        leaving = jnp.sum(jnp.where((places > state) & (places <= states), rows[state], 0))
        pivot_row, entering = computed_once((rows[state] / leaving, rows[:, state]))
        return jnp.where((places[:states] == state)[:, None], pivot_row, rows + entering[:, None] * pivot_row)

    return lax.fori_loop(0, states, remove_state, jnp.column_stack([onward, leak, reward]))[:, -1]
