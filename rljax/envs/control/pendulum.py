"""Swing a pendulum up and hold it there, as Gymnasium's Pendulum-v1."""

import math

import jax
import jax.numpy as jnp

from rljax.protocol import Env, Outcome, Spec, time_limit_setting
from rljax.settings import number, positive, setting
from rljax.spaces import Box

_MAX_SPIN, _MAX_TORQUE = 8.0, 2.0


class Pendulum(Env):
    """Apply a torque from -2 to 2; each step costs the square of the angle from upright, and a little for effort."""

    time_limit: int = time_limit_setting(200)
    gravity: float = setting(10.0, number(), "m/s^2")
    mass: float = setting(1.0, positive, "kg")
    length: float = setting(1.0, positive, "m")
    dt: float = setting(0.05, positive, "seconds a step")

    @property
    def spec(self) -> Spec:
        return Spec(obs=Box((-1, -1, -_MAX_SPIN), (1, 1, _MAX_SPIN)), action=Box(-_MAX_TORQUE, _MAX_TORQUE, (1,)))

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jax.random.uniform(key, (2,), jnp.float32, -1, 1) * jnp.float32([math.pi, 1])
        return state, _observed(state)

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Outcome]:
        (angle, spin), torque = state, jnp.clip(jnp.reshape(action, ()), -_MAX_TORQUE, _MAX_TORQUE)
        cost = ((angle + math.pi) % (2 * math.pi) - math.pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        turning = 1.5 * self.gravity / self.length * jnp.sin(angle) + 3 * torque / (self.mass * self.length**2)
        spin = jnp.clip(spin + turning * self.dt, -_MAX_SPIN, _MAX_SPIN)
        state = jnp.stack([angle + spin * self.dt, spin])
        return state, (_observed(state), -cost, jnp.bool_(False))


def _observed(state: jax.Array) -> jax.Array:
    angle, spin = state
    return jnp.stack([jnp.cos(angle), jnp.sin(angle), spin])
