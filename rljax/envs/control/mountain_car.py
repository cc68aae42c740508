"""Rock an underpowered car up a hill (Moore, 1990), as Gymnasium's MountainCar-v0."""

import jax
import jax.numpy as jnp

from rljax.protocol import Env, Outcome, Spec, time_limit_setting
from rljax.settings import number, positive, setting
from rljax.spaces import Box

_LEFT_END, _RIGHT_END = -1.2, 0.6
_USUAL_SPEED = 0.07  # a spec's bounds are fixed, and `max_speed` can be swept


class MountainCar(Env):
    """Push left, not at all, or right; -1 for each step until the car reaches the flag."""

    time_limit: int = time_limit_setting(200)
    force: float = setting(0.001, number(0), "speed that a push adds")
    gravity: float = setting(0.0025, number(), "speed that the steepest slope takes")
    max_speed: float = setting(_USUAL_SPEED, positive, "speed limit")
    goal_position: float = setting(0.5, number(_LEFT_END, _RIGHT_END), "where the flag is")

    @property
    def spec(self) -> Spec:
        return Spec(num_actions=3, obs=Box([_LEFT_END, -_USUAL_SPEED], [_RIGHT_END, _USUAL_SPEED]))

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jnp.stack([jax.random.uniform(key, (), jnp.float32, -0.6, -0.4), jnp.float32(0)])
        return state, state

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Outcome]:
        position, speed = state
        speed += (action - 1) * self.force - self.gravity * jnp.cos(3 * position)
        speed = jnp.clip(speed, -self.max_speed, self.max_speed)
        position = jnp.clip(position + speed, _LEFT_END, _RIGHT_END)
        speed = jnp.where((position == _LEFT_END) & (speed < 0), 0, speed)
        state = jnp.stack([position, speed])
        return state, (state, jnp.float32(-1), (position >= self.goal_position) & (speed >= 0))
