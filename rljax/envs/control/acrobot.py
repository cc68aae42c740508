"""Swing a two-link arm up by its elbow (Sutton, 1996), as Gymnasium's Acrobot-v1."""

import math

import jax
import jax.numpy as jnp

from rljax.protocol import Env, Outcome, Spec, time_limit_setting
from rljax.settings import number, positive, setting
from rljax.spaces import Box

_MAX_SPINS = (4 * math.pi, 9 * math.pi)


class Acrobot(Env):
    """Turn the elbow either way or not at all; -1 for each step until the tip is a link above the shoulder."""

    time_limit: int = time_limit_setting(500)
    gravity: float = setting(9.8, number(), "m/s^2")
    upper_mass: float = setting(1.0, positive, "kg")
    lower_mass: float = setting(1.0, positive, "kg")
    upper_length: float = setting(1.0, positive, "m")
    upper_centre: float = setting(0.5, positive, "from the shoulder to the upper link's centre of mass, m")
    lower_centre: float = setting(0.5, positive, "from the elbow to the lower link's centre of mass, m")
    inertia: float = setting(1.0, positive, "moment of inertia of each link")
    torque: float = setting(1.0, number(0), "strength of the motor, N m")
    dt: float = setting(0.2, positive, "seconds a step")

    @property
    def spec(self) -> Spec:
        highest = 1, 1, 1, 1, *_MAX_SPINS
        return Spec(num_actions=3, obs=Box([-each for each in highest], highest))

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jax.random.uniform(key, (4,), jnp.float32, -0.1, 0.1)
        return state, _observe(state)

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Outcome]:
        torque = (action - 1) * self.torque
        slopes = [self._rates(state, torque)]
        for share in (0.5, 0.5, 1.0):  # fourth-order Runge-Kutta
            slopes.append(self._rates(state + share * self.dt * slopes[-1], torque))
        state += self.dt / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        limits = jnp.array(_MAX_SPINS, jnp.float32)
        angles = state[:2] - 2 * math.pi * jnp.round(state[:2] / (2 * math.pi))
        state = jnp.concatenate([angles, jnp.clip(state[2:], -limits, limits)])
        terminated = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, (_observe(state), terminated.astype(jnp.float32) - 1, terminated)

    def _rates(self, state: jax.Array, torque: jax.Array) -> jax.Array:
        """The state's derivative, from the two equations of motion: mass matrix @ accelerations = forces."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        elbow_cos, elbow_sin = jnp.cos(elbow), jnp.sin(elbow)
        upper_sin, lower_sin = jnp.sin(shoulder), jnp.sin(shoulder + elbow)
        coupling = self.lower_mass * self.upper_length * self.lower_centre
        lower = self.lower_mass * self.lower_centre**2 + self.inertia
        upper = self.upper_mass * self.upper_centre**2 + self.lower_mass * self.upper_length**2 + self.inertia
        cross, whole = lower + coupling * elbow_cos, upper + lower + 2 * coupling * elbow_cos
        lower_weight = self.gravity * self.lower_mass * self.lower_centre * lower_sin
        upper_weight = self.gravity * (self.upper_mass * self.upper_centre + self.lower_mass * self.upper_length)
        swirl = coupling * elbow_sin
        on_shoulder = swirl * elbow_spin * (elbow_spin + 2 * shoulder_spin) - upper_weight * upper_sin - lower_weight
        on_elbow = torque - swirl * shoulder_spin**2 - lower_weight
        determinant = whole * lower - cross**2
        shoulder_rate = (lower * on_shoulder - cross * on_elbow) / determinant
        elbow_rate = (whole * on_elbow - cross * on_shoulder) / determinant
        return jnp.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate])


def _observe(state: jax.Array) -> jax.Array:
    shoulder, elbow, shoulder_spin, elbow_spin = state
    return jnp.stack([jnp.cos(shoulder), jnp.sin(shoulder), jnp.cos(elbow), jnp.sin(elbow), shoulder_spin, elbow_spin])
