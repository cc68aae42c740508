"""Grids as the compact tables that a hand-written program would use, and a task that needs a memory."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import rljax
from rljax.envs.grids.world import CLIFF, GOAL, HOLE

STEP_SIZE, EPSILON, DISCOUNT, POINTS = 0.1, 0.1, 0.99, 100


class Tables(NamedTuple):
    outcome: np.ndarray
    """[worlds, states, 4]: 2 * successor + terminated. Run i is in world i % worlds."""
    reward: np.ndarray
    start: int
    slip: float
    time_limit: int


def tables_of(grids):
    first, moves = grids[0], np.stack([grid.moves for grid in grids])
    kind = moves & 3
    rewards = np.float32([first.step_reward] * 4)
    rewards[[GOAL, HOLE, CLIFF]] = first.goal_reward, first.hole_reward, first.cliff_reward
    outcome = 2 * (moves >> 2) + ((kind == GOAL) | (kind == HOLE))
    return Tables(outcome.astype(np.int32), rewards[kind], int(first.starts[0]), first.slip, first.time_limit)


class CueThenDelay(rljax.Env):
    """The first observation shows which action will pay 1, and not -1, `delay` steps later."""

    delay: int = 10
    spec = rljax.Spec(2, obs_shape=(3,))

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2)
        return (cue, 0), jnp.arange(3) == cue

    def step(self, key, state, action):
        cue, time = state
        reward = jnp.where(time == self.delay, jnp.where(action == cue, 1, -1), 0)
        return (cue, time + 1), ((jnp.arange(3) == 2) & (time + 1 == self.delay), reward, time == self.delay)
