"""Q-networks. Each maps a batch of observations to `[batch, num_actions]` values."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp

from rljax.compiler.xla.dense import Dense


class MLP(nn.Module):
    """ReLU layers. With `num_states`, observations are state numbers, and act as one-hot vectors."""

    num_actions: int
    hidden: tuple[int, ...] = (64, 64)
    dueling: bool = False
    num_states: int | None = None
    for_grad: bool = False
    """It makes `grad` quicker on a CPU, and rules out `jvp`."""

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        if self.num_states is None:
            x, widths = _as_float(obs).reshape(len(obs), -1), self.hidden
        else:
            x, widths = nn.relu(nn.Embed(self.num_states, self.hidden[0])(obs)), self.hidden[1:]
        for width in widths:
            x = nn.relu(Dense(width, self.for_grad)(x))
        q = Dense(self.num_actions, self.for_grad)(x)
        return Dense(1, self.for_grad)(x) + q - q.mean(axis=-1, keepdims=True) if self.dueling else q


class ConvNet(nn.Module):
    """3x3 convolutions over `[batch, height, width, channels]`, then an MLP. Large images are halved until small."""

    num_actions: int
    hidden: tuple[int, ...] = (64, 64)
    dueling: bool = False
    filters: int = 16
    for_grad: bool = False

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        x = _as_float(obs)
        while max(x.shape[1:3]) > 16:
            x = _convolved(x, self.filters, stride=2)
        x = _convolved(x, self.filters, stride=1)
        return MLP(self.num_actions, self.hidden, self.dueling, for_grad=self.for_grad)(x)


def _convolved(x: jax.Array, filters: int, stride: int) -> jax.Array:
    """As a product with the image's patches. XLA's CPU convolution has a gradient that is many times slower."""
    height, width = (max(1, size - 2) for size in x.shape[1:3])
    corners = itertools.product(range(min(3, x.shape[1])), range(min(3, x.shape[2])))
    patches = jnp.concatenate([x[:, i : i + height : stride, j : j + width : stride] for i, j in corners], axis=-1)
    return nn.relu(nn.Dense(filters)(patches.reshape(-1, patches.shape[-1]))).reshape(*patches.shape[:3], filters)


def _as_float(obs: jax.Array) -> jax.Array:
    return obs.astype(jnp.float32) / 255 if obs.dtype == jnp.uint8 else obs.astype(jnp.float32)
