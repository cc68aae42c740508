"""Networks. Each maps a batch of observations, which may be pytrees, to `[batch, num_actions]` values."""

import dataclasses
import itertools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rljax.compiler.xla.dense import Dense
from rljax.compiler.xla.layer_norm import LayerNorm
from rljax.networks.noisy import NoisyDense


def _option(default: Any) -> Any:
    return dataclasses.field(default=default, metadata={"omitted_at_default": True}, kw_only=True)


class _Layers(nn.Module):
    atoms: int = _option(0)
    """With a number, each action has that many outputs, along a last axis."""
    noisy: bool = _option(False)
    layer_norm: bool = _option(False)
    activation: str = _option("relu")
    undecided: bool = _option(False)
    """Whether the outputs begin at 0, as a policy's should."""
    for_grad: bool = _option(False)
    """It makes `grad` quicker on a CPU, and rules out `jvp`."""


class MLP(_Layers):
    """Dense layers. With `num_states`, observations are state numbers, and act as one-hot vectors."""

    num_actions: int  # type: ignore[misc]
    hidden: tuple[int, ...] = (64, 64)
    dueling: bool = False
    num_states: int | None = None

    @nn.compact
    def __call__(self, obs: Any) -> jax.Array:
        def layer(x: jax.Array, width: int, zero: bool = False) -> jax.Array:
            return NoisyDense(width)(x) if self.noisy else Dense(width, self.for_grad, zero)(x)

        def activated(x: jax.Array) -> jax.Array:
            return getattr(nn, self.activation)(LayerNorm(self.for_grad)(x) if self.layer_norm else x)

        if self.num_states is None:
            parts = [_as_float(part).reshape(len(part), -1) for part in jax.tree.leaves(obs)]
            x, widths = jnp.concatenate(parts, axis=1), self.hidden
        else:
            x, widths = activated(nn.Embed(self.num_states, self.hidden[0])(obs)), self.hidden[1:]
        for width in widths:
            x = activated(layer(x, width))
        atoms = max(1, self.atoms)
        q = layer(x, self.num_actions * atoms, self.undecided).reshape(len(x), self.num_actions, atoms)
        if self.dueling:
            q = layer(x, atoms)[:, None] + q - q.mean(axis=1, keepdims=True)
        return q if self.atoms else q[..., 0]


class ConvNet(_Layers):
    """3x3 convolutions over each `[batch, height, width, channels]` part, then an MLP. Large images are halved."""

    num_actions: int  # type: ignore[misc]
    hidden: tuple[int, ...] = (64, 64)
    dueling: bool = False
    filters: int = 16

    @nn.compact
    def __call__(self, obs: Any) -> jax.Array:
        def features(image: jax.Array) -> jax.Array:
            x = _as_float(image)
            while max(x.shape[1:3]) > 16:
                x = _convolved(x, self.filters, 2, self.for_grad)
            return _convolved(x, self.filters, 1, self.for_grad)

        options = {
            name: getattr(self, name)
            for name in ("atoms", "noisy", "layer_norm", "activation", "undecided", "for_grad")
        }
        parts = [features(part) if part.ndim == 4 else part for part in jax.tree.leaves(obs)]
        return MLP(num_actions=self.num_actions, hidden=self.hidden, dueling=self.dueling, **options)(parts)


def _convolved(x: jax.Array, filters: int, stride: int, for_grad: bool) -> jax.Array:
    """As a product with the image's patches. XLA's CPU convolution has a gradient that is many times slower."""
    height, width = (max(1, size - 2) for size in x.shape[1:3])
    corners = itertools.product(range(min(3, x.shape[1])), range(min(3, x.shape[2])))
    patches = jnp.concatenate([x[:, i : i + height : stride, j : j + width : stride] for i, j in corners], axis=-1)
    return nn.relu(Dense(filters, for_grad)(patches.reshape(-1, patches.shape[-1]))).reshape(
        *patches.shape[:3], filters
    )


def _as_float(obs: jax.Array) -> jax.Array:
    return obs.astype(jnp.float32) / 255 if obs.dtype == jnp.uint8 else obs.astype(jnp.float32)
