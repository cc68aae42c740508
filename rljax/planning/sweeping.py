"""Gauss-Seidel backups, outward from where the rewards are, so that one sweep carries them far."""

import numpy as np

from rljax.planning.sparse import Progress, SparseMDPs, bounds, matrix

_LEVELS = 1024  # farther states take turns with nearer ones, since each level costs a few calls


def swept(mdps: SparseMDPs, distance: np.ndarray, v: np.ndarray, sweeps: int, progress: Progress) -> np.ndarray:
    """`v` after backups of the states in order of `distance`. An action is valued as if repeated until it leaves."""
    level, actions = (distance % _LEVELS).astype(np.int16), mdps.leak.shape[1]
    order, edges = np.argsort(level, kind="stable"), bounds(level, level.max() + 1)
    groups = [states for states in np.split(order, edges[1:-1]) if len(states)]
    rows = np.concatenate([(states * actions + np.arange(actions)[:, None]).ravel() for states in groups])
    onward, outflow = mdps.onward[rows], mdps.outflow.ravel()[rows]
    reward = np.divide(mdps.reward.ravel()[rows], outflow, out=np.full(len(rows), -np.inf), where=outflow > 0)
    onward.data /= np.repeat(outflow, np.diff(onward.indptr))
    levels, first = [], 0
    for states in groups:
        last = first + len(states) * actions
        entries = slice(onward.indptr[first], onward.indptr[last])
        indptr = onward.indptr[first : last + 1] - entries.start
        levels.append(
            (states, matrix(onward.data[entries], onward.indices[entries], indptr, len(v)), reward[first:last])
        )
        first = last
    v = v.copy()
    for _ in range(sweeps):
        progress(0)
        for states, weights, rewards in levels:
            v[states] = np.maximum.reduce((weights @ v + rewards).reshape(actions, -1))
    return v
