"""Tasks in which exploring is the whole difficulty."""

import numpy as np

from rljax.base.errors import UsageError
from rljax.envs.finite.world import FiniteEnv
from rljax.mdp import MDP
from rljax.settings import checked, configure, count
from rljax.settings import number as within

_MOST_ARMS = 2**24  # of all the bandits together


def random_bandits(
    number: int, arms: int = 10, seed: int = 0, noise: float = 1.0, **settings: float
) -> list[FiniteEnv]:
    """The book's testbeds: each arm pays its mean, drawn from N(0, 1), plus normal noise. A pull is an episode.

    Bandit i is the same however many are asked for.
    """
    bandits, arms = (
        checked("the number of bandits", number, count(1, 2**20)),
        checked("env.arms", arms, count(1, 2**16)),
    )
    seed, noise = checked("env.seed", seed, count()), checked("env.noise", noise, within(0))
    if bandits * arms > _MOST_ARMS:
        raise UsageError(f"{bandits:,} bandits of {arms:,} arms pass the limit of {_MOST_ARMS:,} arms; ask for fewer")
    tables = MDP.from_successors(np.zeros((1, arms, 1), int), 1, 0, True)
    blank = configure(FiniteEnv.from_mdp(tables, noise or None, name="bandit"), settings, "env.")
    means = np.random.default_rng(seed).standard_normal((bandits, 1, arms, 1))
    noise_ids = np.random.default_rng([seed, 1]).integers(2**32, size=bandits, dtype=np.uint32)
    pairs = zip(means, noise_ids, strict=True)
    return [blank.replace(tables=blank.tables.replace(reward=own), noise_id=noise_id) for own, noise_id in pairs]


def bandit(arms: int = 10, seed: int = 0, noise: float = 1.0) -> FiniteEnv:
    """One of the book's ten-armed testbeds, drawn from a seed."""
    return random_bandits(1, arms, seed, noise)[0]


def river_swim(length: int = 6) -> FiniteEnv:
    """RiverSwim, which never ends: action 0 drifts left to 0.005 a step, and action 1 struggles right toward 1."""
    last = checked("env.length", length, count(2, 100_000)) - 1
    there = (np.arange(last + 1)[:, None, None] + np.array([-1, 0, 1])).clip(0, last).repeat(2, axis=1)
    chances, rewards = np.tile([[1, 0, 0], [0.05, 0.6, 0.35]], (last + 1, 1, 1)), np.zeros(there.shape)
    chances[0, 1], chances[last, 1] = (0, 0.4, 0.6), (0.4, 0.6, 0)
    rewards[0, 0], rewards[last, 1, 1] = 0.005, 1
    return FiniteEnv.from_mdp(MDP.from_successors(there, chances, rewards))


def deep_sea(size: int = 10, seed: int = 0) -> FiniteEnv:
    """Deep sea: only going right at all `size` steps finds the treasure. Which action goes right differs by cell."""
    size, seed = checked("env.size", size, count(1, 1000)), checked("env.seed", seed, count())
    row, column = np.divmod(np.arange(size * size)[:, None, None], size)
    right = np.random.default_rng(seed).integers(2, size=row.shape) == np.arange(2)[:, None]
    below = np.minimum(row + 1, size - 1) * size + (column + np.where(right, 1, -1)).clip(0, size - 1)
    rewards, ends = right * ((column == size - 1) - 0.01 / size), np.broadcast_to(row == size - 1, below.shape)
    return FiniteEnv.from_mdp(MDP.from_successors(below, 1, rewards, ends))
