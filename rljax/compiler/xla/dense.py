"""A dense layer whose small products XLA compiles itself on a CPU.

A call of the matrix library adds a third to a 64 x 64 x 64 product, and keeps the update from becoming one kernel.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from rljax.compiler.device import on_cpu
from rljax.compiler.xla.hints import FUSES_LOOPS, computed_once

_THIN, _FAST_WIDTHS = 8, {16, 32, 48, 64}  # at other widths, the library is the faster
_ROWS, _LONGEST = 32, 64  # XLA compiles products of up to 32 rows; with longer sides, the library is the faster


class Dense(nn.Module):
    """`nn.Dense`, with the same parameters, for a `[batch, inputs]` array."""

    features: int
    for_grad: bool = False
    """Whether to lay out the gradient's products too, which rules out `jvp`."""
    begins_at_zero: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        first = nn.initializers.zeros if self.begins_at_zero else nn.initializers.lecun_normal()
        kernel = self.param("kernel", first, (x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        if not on_cpu():
            return x @ kernel + bias
        return (_layer if self.for_grad else _layer.fun)(x, kernel, bias)


@jax.custom_vjp
def _layer(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    return _product(x, kernel) + bias


def _forward(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    x = computed_once(x)
    return _layer(x, kernel, bias), (x, kernel)


def _backward(operands: tuple[jax.Array, jax.Array], upstream: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel, upstream = *operands, computed_once(upstream)
    # The library is slow with a left side that is transposed in place, so the narrower side is laid out afresh.
    if upstream.shape[1] < x.shape[1]:
        of_kernel = computed_once(_product(_transposed(upstream), x)).T
    else:
        of_kernel = _product(_transposed(x), upstream)
    flipped = _transposed(kernel) if _is_split(upstream, kernel.T) else kernel.T
    return _product(upstream, flipped), of_kernel, computed_once(sum_of_rows(upstream))


_layer.defvjp(_forward, _backward)


def sum_of_rows(matrix: jax.Array) -> jax.Array:
    """XLA's own sum takes several passes."""
    if len(matrix) > 2 * _LONGEST:
        return jnp.ones(len(matrix), matrix.dtype) @ matrix
    return functools.reduce(jnp.add, list(matrix))


def _transposed(matrix: jax.Array) -> jax.Array:
    """Laid out afresh. XLA would fold a plain transpose into the product, and hand that to the library."""
    return computed_once(matrix.T.ravel()).reshape(matrix.shape[::-1])


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    if len(right) <= _THIN:
        return functools.reduce(jnp.add, [left[:, i, None] * right[None, i] for i in range(len(right))])
    if not _is_split(left, right):
        return left @ right
    return jnp.concatenate([left[first : first + _ROWS] @ right for first in range(0, len(left), _ROWS)])


def _is_split(left: jax.Array, right: jax.Array) -> bool:
    """It pays only where XLA can then make one kernel of a whole update."""
    return FUSES_LOOPS and len(left) <= _LONGEST and set(right.shape) <= _FAST_WIDTHS and right.shape[1] > _ROWS
