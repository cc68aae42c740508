"""State reduction (Grassmann, Taksar and Heyman): elimination that subtracts nothing.

It stays accurate however rarely a chain ends, where LU factors lose every digit, but it is slower.
"""

import numpy as np
from scipy.sparse import csr_array

from rljax.planning.sparse import Progress, SparseMDPs, bounds, matrix

_LEAST_OUTFLOW = np.finfo(float).tiny


def reduce_states(chains: SparseMDPs, reward: np.ndarray, progress: Progress) -> np.ndarray:
    """The values of chains that all end. Each round removes states that do not lead to one another."""
    onward, leak, stages = chains.onward, chains.leak[:, 0], []
    places = np.arange(len(leak))
    scattered = (places - chains.firsts[chains.problem]) * 0x9E3779B1 % 2**32
    with np.errstate(over="ignore", invalid="ignore"):
        while len(places):
            progress(0)
            onward, rows = _without_loops(onward)
            outflow = np.maximum(leak + onward @ np.ones(len(leak)), _LEAST_OUTFLOW)
            onward.data /= outflow[rows]
            leak, reward = leak / outflow, reward / outflow
            gone = _cheapest_apart(onward, rows, scattered[places])
            leaving, staying = onward[gone][:, ~gone], onward[~gone]
            entering = staying[:, gone]
            stages.append((places[gone], places[~gone], leaving, reward[gone]))
            onward = staying[:, ~gone] + entering @ leaving
            leak, reward = (part[~gone] + entering @ part[gone] for part in (leak, reward))
            places = places[~gone]
        v = np.empty(len(scattered))
        for removed, rest, leaving, earned in reversed(stages):
            v[removed] = earned + leaving @ v[rest]
    return v


def _without_loops(onward: csr_array) -> tuple[csr_array, np.ndarray]:
    """A sorted copy without the diagonal, and the row of each entry."""
    size = onward.shape[0]
    rows = np.repeat(np.arange(size), np.diff(onward.indptr))
    kept = rows != onward.indices
    onward = matrix(onward.data[kept], onward.indices[kept], bounds(rows[kept], size), size)
    onward.sum_duplicates()
    return onward, np.repeat(np.arange(size), np.diff(onward.indptr))


def _cheapest_apart(onward: csr_array, rows: np.ndarray, tie_break: np.ndarray) -> np.ndarray:
    """Flags of the states whose removal adds fewer entries than that of any neighbour."""
    added = np.diff(onward.indptr) * np.bincount(onward.indices, minlength=len(tie_break))
    cost = added.clip(max=2**30) << 32 | tie_break
    chosen = np.ones(len(cost), bool)
    chosen[np.where(cost[rows] > cost[onward.indices], rows, onward.indices)] = False
    return chosen
