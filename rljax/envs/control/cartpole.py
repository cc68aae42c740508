"""Balance a pole on a cart (Barto, Sutton and Anderson, 1983), as Gymnasium's CartPole-v1."""

import math

import jax
import jax.numpy as jnp

from rljax.protocol import Env, Outcome, Spec, time_limit_setting
from rljax.settings import number, positive, setting

_TRACK_END, _FALLEN = 2.4, math.radians(12)


class CartPole(Env):
    """Push left or right; 1 for each step until the pole falls or the cart leaves the track."""

    time_limit: int = time_limit_setting(500)
    gravity: float = setting(9.8, number(), "m/s^2")
    cart_mass: float = setting(1.0, positive, "kg")
    pole_mass: float = setting(0.1, positive, "kg")
    half_length: float = setting(0.5, positive, "half the pole's length, m")
    force: float = setting(10.0, number(0), "strength of a push, N")
    dt: float = setting(0.02, positive, "seconds a step")

    @property
    def spec(self) -> Spec:
        return Spec(num_actions=2, obs_shape=(4,))

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jax.random.uniform(key, (4,), jnp.float32, -0.05, 0.05)
        return state, state

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Outcome]:
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        mass, moment = self.cart_mass + self.pole_mass, self.pole_mass * self.half_length
        thrust = (jnp.where(action == 1, self.force, -self.force) + moment * spin**2 * sin) / mass
        turning = (self.gravity * sin - cos * thrust) / (self.half_length * (4 / 3 - self.pole_mass * cos**2 / mass))
        state += self.dt * jnp.stack([speed, thrust - moment * turning * cos / mass, spin, turning])
        terminated = (jnp.abs(state[0]) > _TRACK_END) | (jnp.abs(state[2]) > _FALLEN)
        return state, (state, jnp.float32(1), terminated)
