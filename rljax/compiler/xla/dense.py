"""A dense layer whose small products XLA compiles itself on a CPU.

A call of the matrix library adds a third to a 64 x 64 x 64 product, and keeps the update from becoming one kernel.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from rljax.compiler.device import on_cpu
from rljax.compiler.xla.hints import computed_once

_THIN, _FAST_WIDTHS = 8, {16, 32, 48, 64}  # at other widths, the library is the faster
_ROWS, _LARGEST_BATCH = 32, 128  # XLA compiles products of up to 32 x 128 x 128


class Dense(nn.Module):
    """`nn.Dense`, with the same parameters, for a `[batch, inputs]` array."""

    features: int
    for_grad: bool = False
    """Whether to lay out the gradient's products too, which rules out `jvp`."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        small = len(x) <= _LARGEST_BATCH and (min(kernel.shape) <= _THIN or set(kernel.shape) <= _FAST_WIDTHS)
        if not (small and on_cpu()):
            return x @ kernel + bias
        return (_small_layer if self.for_grad else _small_layer.fun)(x, kernel, bias)


@jax.custom_vjp
def _small_layer(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    return _product(x, kernel) + bias


def _forward(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    x = computed_once(x)
    return _small_layer(x, kernel, bias), (x, kernel)


def _backward(operands: tuple[jax.Array, jax.Array], upstream: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel, upstream = *operands, computed_once(upstream)
    if upstream.shape[1] <= _THIN:
        of_kernel = computed_once(_product(_transposed(upstream), x)).T
    else:
        of_kernel = _product(_transposed(x), upstream)
    return _product(upstream, _transposed(kernel)), of_kernel, computed_once(functools.reduce(jnp.add, list(upstream)))


_small_layer.defvjp(_forward, _backward)


def _transposed(matrix: jax.Array) -> jax.Array:
    """Laid out afresh. XLA would fold a plain transpose into the product, and hand that to the library."""
    return computed_once(matrix.T.ravel()).reshape(matrix.shape[::-1])


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    if len(right) <= _THIN:
        return functools.reduce(jnp.add, [left[:, i, None] * right[None, i] for i in range(len(right))])
    if right.shape[1] <= _ROWS:
        return left @ right
    return jnp.concatenate([left[first : first + _ROWS] @ right for first in range(0, len(left), _ROWS)])
