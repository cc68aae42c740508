"""Grids as the compact tables that a hand-written program would use."""

from typing import NamedTuple

import numpy as np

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
