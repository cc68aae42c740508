"""Gauss-Seidel backups, outward from where the rewards are, so that one sweep carries them far."""

import numpy as np
from scipy.sparse import coo_array

from rljax.planning.sparse import Progress, SparseMDPs, bounds

_LEVELS = 1024  # farther states take turns with nearer ones, since each level costs a few calls


def swept(
    mdps: SparseMDPs, distance: np.ndarray, v: np.ndarray, sweeps: int, progress: Progress, from_floor: bool = False
) -> np.ndarray:
    """`v` after backups of the states in order of `distance`. An action is valued as if repeated until it leaves.

    `from_floor` says that `v` is only a constant below the truth. The first sweep then guesses that a state which it
    has yet to reach is one step from this one, which in a maze is worth a dozen sweeps.
    """
    level, actions = (distance % _LEVELS).astype(np.int16), mdps.leak.shape[1]
    order, firsts = np.argsort(level, kind="stable"), bounds(level, level.max() + 1)
    rank = np.empty(len(v), np.int32)
    rank[order] = np.arange(len(v))
    reward = np.divide(mdps.reward, mdps.outflow, out=np.full(mdps.leak.shape, -np.inf), where=mdps.outflow > 0)
    reward = reward.take(order, axis=0)

    entries = np.argsort(entry_level := level.take(mdps.rows // actions), kind="stable")
    rows, first_entries = mdps.rows.take(entries), bounds(entry_level, len(firsts) - 1)
    weights = mdps.onward.data.take(entries) / mdps.outflow.take(rows)
    sources, targets = rank.take(rows // actions), rank.take(mdps.onward.indices.take(entries))
    levels = []
    for number in np.flatnonzero(np.diff(firsts)):
        (first, last), own = firsts[number : number + 2].tolist(), slice(*first_entries[number : number + 2])
        # By action and then by state, so that the best action is found elementwise.
        places = rows[own] % actions * (last - first) + (sources[own] - first), targets[own]
        onward = coo_array((weights[own], places), shape=(actions * (last - first), len(v)))
        levels.append((slice(first, last), onward, reward[first:last].T.copy()))

    v = v[order]
    if from_floor:
        unseen = np.bincount(rows, weights * (targets >= firsts[level.take(order)].take(sources)), reward.size)
        boost = 1 / (1 - unseen.reshape(reward.shape) * (1 - np.maximum(mdps.leak, 1e-9))).take(order, axis=0)
        for states, onward, rewards in levels:
            rise = (onward @ v).reshape(rewards.shape) + rewards - v[states]
            v[states] += np.maximum.reduce(rise * boost[states].T)
    for _ in range(sweeps):
        progress(0)
        for states, onward, rewards in levels:
            np.maximum.reduce((onward @ v).reshape(rewards.shape) + rewards, out=v[states])
    return v[rank]
