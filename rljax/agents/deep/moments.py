"""Running means and variances, by which observations and rewards are normalised."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

_FARTHEST = 10.0  # standard deviations


class Moments(NamedTuple):
    seen: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def of_nothing(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(jnp.float32(0), jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32))

    def including(self, batch: Any) -> "Moments":
        batch, seen = jnp.asarray(batch, jnp.float32), self.seen + len(batch)
        share, shift = len(batch) / seen, batch.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch.var(axis=0)
        return Moments(seen, self.mean + share * shift, variance)

    def standardised(self, values: Any) -> jax.Array:
        scaled = (jnp.asarray(values, jnp.float32) - self.mean) * jax.lax.rsqrt(self.variance + 1e-8)
        return jnp.clip(scaled, -_FARTHEST, _FARTHEST)

    @property
    def size(self) -> jax.Array:
        """The root mean square, or 1 if all were 0."""
        square = self.variance + self.mean**2
        return jnp.where(square > 0, jnp.sqrt(square), 1)
