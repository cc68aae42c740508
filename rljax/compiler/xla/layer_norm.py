"""LayerNorm with its gradient written out, and its sums in the forms that XLA does best on a CPU."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rljax.compiler.device import on_cpu
from rljax.compiler.xla.dense import sum_of_rows
from rljax.compiler.xla.hints import computed_once


class LayerNorm(nn.Module):
    """`nn.LayerNorm`, with the same parameters, for a `[batch, features]` array."""

    for_grad: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        return _normalised(x, scale, bias) if self.for_grad and on_cpu() else _forward(x, scale, bias)[0]


@jax.custom_vjp
def _normalised(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    return _forward(x, scale, bias)[0]


def _forward(x: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    centred = x - _mean(x)
    factor = jax.lax.rsqrt(_mean(centred**2) + 1e-6)
    return centred * factor * scale + bias, (centred * factor, factor, scale)


def _backward(saved: tuple[jax.Array, ...], upstream: jax.Array) -> tuple[jax.Array, ...]:
    (standard, factor, scale), upstream = saved, computed_once(upstream)
    scaled = upstream * scale
    of_x = factor * (scaled - _mean(scaled) - standard * _mean(scaled * standard))
    return of_x, sum_of_rows(upstream * standard), sum_of_rows(upstream)


_normalised.defvjp(_forward, _backward)


def _mean(x: jax.Array) -> jax.Array:
    if not on_cpu():
        return x.mean(axis=-1, keepdims=True)
    return (x @ jnp.full(x.shape[-1], 1 / x.shape[-1], x.dtype))[:, None]
