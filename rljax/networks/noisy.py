"""A layer whose weights carry learned noise, by which an agent explores (Fortunato et al., 2018)."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class NoisyDense(nn.Module):
    """x @ (kernel + sigma * noise) + bias, with factorised noise. Without a "noise" key, it has none."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        inputs = x.shape[-1]
        mean = nn.Dense(self.features, kernel_init=nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"))(x)
        first_sigma = nn.initializers.constant(0.5 / inputs**0.5)
        sigma = self.param("sigma", first_sigma, (inputs, self.features), jnp.float32)
        bias_sigma = self.param("bias_sigma", first_sigma, (self.features,), jnp.float32)
        if not self.has_rng("noise"):
            return mean
        normal = jax.random.normal(self.make_rng("noise"), (inputs + self.features,), jnp.float32)
        noise = jnp.sign(normal) * jnp.sqrt(jnp.abs(normal))
        return mean + ((x * noise[:inputs]) @ sigma + bias_sigma) * noise[inputs:]
