"""The finite tasks of the lecture and of the book (Sutton and Barto, 2nd edition), with their sources' settings."""

from typing import Any

import numpy as np

from rljax.envs.finite.world import FiniteEnv
from rljax.envs.grids.maps import read_cells
from rljax.envs.grids.world import Gridworld
from rljax.mdp import MDP
from rljax.settings import checked, count, number

_SHORTEST_PATH: dict[str, Any] = {"step_reward": -1.0, "goal_reward": -1.0, "time_limit": None}
_PLAIN_KEYS = np.uint32(0)  # so that a seed quoted for one of these tasks keeps its meaning


def _grid(rows: list[str], **settings: Any) -> Gridworld:
    return Gridworld.from_cells(read_cells(rows), **settings).replace(noise_id=_PLAIN_KEYS)


def _table(mdp: MDP, reward_noise: Any = None) -> FiniteEnv:
    return FiniteEnv.from_mdp(mdp, reward_noise).replace(noise_id=_PLAIN_KEYS)


def lecture_grid() -> Gridworld:
    """The lecture's example: +10 at the goal, -10 in the hole."""
    return _grid(["..G", "S.H"], goal_reward=10.0, hole_reward=-10.0, time_limit=None)


def maze() -> Gridworld:
    """David Silver's maze: -1 a step."""
    rows = ["#########", "#......##", "S.##.#.##", "#..##..##", "##..#.###", "#.#.#..##", "#....#..G", "#########"]
    return _grid(rows, **_SHORTEST_PATH)


def cliff_walking() -> Gridworld:
    """The book's example 6.6: -1 a step, and -100 and back to the start for a fall."""
    return _grid([*["." * 12] * 3, "S" + "C" * 10 + "G"], **_SHORTEST_PATH)


def windy() -> Gridworld:
    """The book's example 6.5: -1 a step, in an upward wind."""
    rows = [*["." * 10] * 3, "S......G..", *["." * 10] * 3]
    return _grid(rows, wind=(0, 0, 0, 1, 1, 1, 2, 2, 1, 0), **_SHORTEST_PATH)


def frozen_lake() -> Gridworld:
    """Gymnasium's FrozenLake-v1, with actions in rljax's order."""
    return _grid(["S...", ".H.H", "...H", "H..G"], slip=2 / 3, time_limit=100)


def frozen_lake_8x8() -> Gridworld:
    """Gymnasium's FrozenLake8x8-v1, with actions in rljax's order."""
    rows = ["S.......", "........", "...H....", ".....H..", "...H....", ".HH...H.", ".H..H.H.", "...H...G"]
    return _grid(rows, slip=2 / 3, time_limit=200)


def four_rooms() -> Gridworld:
    """The rooms of Sutton, Precup and Singh (1999), from one corner to the opposite one."""
    upper = ["#S....#.....#", "#.....#.....#", "#...........#", "#.....#.....#", "#.....#.....#", "##.####.....#"]
    lower = ["#.....###.###", "#.....#.....#", "#.....#.....#", "#...........#", "#.....#....G#"]
    return _grid(["#" * 13, *upper, *lower, "#" * 13])


def dyna_maze() -> Gridworld:
    """The book's example 8.1: 1 at the goal. The book's discount is 0.95."""
    return _grid([".......#G", "..#....#.", "S.#....#.", "..#......", ".....#...", "........."], time_limit=None)


def random_walk(length: int = 5, left_reward: float = 0.0) -> FiniteEnv:
    """The book's example 6.2: one action, which goes left or right; 1 for leaving on the right."""
    length = checked("env.length", length, count(1, 1_000_000))
    there = np.arange(length)[:, None, None] + np.array([-1, 1])
    rewards = (there == length) + (there < 0) * checked("env.left_reward", left_reward, number())
    leaves = (there < 0) | (there == length)
    return _table(MDP.from_successors(there.clip(0, length - 1), 0.5, rewards, leaves, length // 2))


def maximization_bias() -> FiniteEnv:
    """The book's example 6.7: in state 0, action 0 leads to ten actions worth N(-0.1, 1), and action 1 ends."""
    outcomes = [[[(1, 1, 0, False)], [(1, 0, 0, True)]], [[(1, 1, -0.1, True)]] * 10]
    return _table(MDP.from_outcomes(outcomes), reward_noise=np.repeat([[0.0], [1.0]], 10, axis=1))
