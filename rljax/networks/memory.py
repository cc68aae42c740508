"""A gated recurrent unit (Cho et al., 2014), which forgets all at the end of an episode."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax


class Memory(nn.Module):
    """`encoder` maps observations to 3 * width numbers: their part in the two gates, and in the new content."""

    encoder: nn.Module

    @nn.compact
    def __call__(self, obs: Any, carry: jax.Array, ended: jax.Array) -> jax.Array:
        """The `[T * B, width]` memories after `[T * B]` observations in order of time, from a `[B, width]` `carry`.

        `ended` flags the steps that end an episode.
        """
        lanes, width = carry.shape
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (width, 3 * width), jnp.float32)

        def step(carry: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            seen, ended = now
            (reset, keep, new), (old_reset, old_keep, old) = (jnp.split(x, 3, 1) for x in (seen, carry @ kernel))
            keep = nn.sigmoid(keep + old_keep + 1)  # it begins by remembering more than it forgets
            memory = keep * carry + (1 - keep) * jnp.tanh(new + nn.sigmoid(reset + old_reset) * old)
            return jnp.where(ended[:, None], 0, memory), memory

        steps = self.encoder(obs).reshape(-1, lanes, 3 * width), ended.reshape(-1, lanes)
        return lax.scan(step, carry, steps)[1].reshape(-1, width)
