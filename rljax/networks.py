"""Q-networks. Each maps a batch of observations to `[batch, num_actions]` values."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class MLP(nn.Module):
    """ReLU layers. With `num_states`, observations are state numbers, and act as one-hot vectors."""

    num_actions: int
    hidden: tuple[int, ...] = (64, 64)
    dueling: bool = False
    num_states: int | None = None

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        if self.num_states is None:
            x, widths = _as_float(obs).reshape(len(obs), -1), self.hidden
        else:
            x, widths = nn.relu(nn.Embed(self.num_states, self.hidden[0])(obs)), self.hidden[1:]
        for width in widths:
            x = nn.relu(nn.Dense(width)(x))
        q = nn.Dense(self.num_actions)(x)
        return nn.Dense(1)(x) + q - q.mean(axis=-1, keepdims=True) if self.dueling else q


class ConvNet(nn.Module):
    """3x3 convolutions over `[batch, height, width, channels]`, then an MLP. Large images are halved until small."""

    num_actions: int
    hidden: tuple[int, ...] = (64, 64)
    dueling: bool = False
    filters: int = 16

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        x = _as_float(obs)
        while max(x.shape[1:3]) > 16:
            x = nn.relu(nn.Conv(self.filters, (3, 3), strides=2)(x))
        x = nn.relu(nn.Conv(self.filters, (3, 3), padding="VALID" if min(x.shape[1:3]) >= 3 else "SAME")(x))
        return MLP(self.num_actions, self.hidden, self.dueling)(x)


def _as_float(obs: jax.Array) -> jax.Array:
    return obs.astype(jnp.float32) / 255 if obs.dtype == jnp.uint8 else obs.astype(jnp.float32)
