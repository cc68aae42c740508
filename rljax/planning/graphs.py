"""Where actions can lead, whatever the chances. Actions are `[N, A]` flags, and states `[N]` flags."""

import numpy as np
from scipy.sparse import csgraph

from rljax.planning.sparse import Progress, SparseMDPs, across, bounds, breadth_first, matrix

NEVER = 2**30
"""The hops of a state that has no way."""
_STATES_PER_REPORT = 2**14


def hops(mdps: SparseMDPs, actions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The fewest of the `actions` that can take each state to one of the `targets`."""
    indptr, rows = _entering(mdps, actions)
    return depths(rows // actions.shape[1], indptr, np.flatnonzero(targets))


def depths(indices: np.ndarray, indptr: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The fewest edges from the `sources` to each node of a graph."""
    parents = breadth_first(indices, indptr, sources)[1]
    root = len(parents)
    above = np.concatenate([np.where(parents < 0, root, parents), [root]])
    depth = (above != root).astype(np.int32)
    while above.min() < root:  # each pass doubles the stretch that has been counted
        depth, above = depth + depth[above], above[above]
    return np.where(parents < 0, NEVER, depth[:-1])


def can_reach(mdps: SparseMDPs, targets: np.ndarray) -> np.ndarray:
    return hops(mdps, np.ones(mdps.leak.shape, bool), targets) < NEVER


def toward(mdps: SparseMDPs, actions: np.ndarray, exits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of the `actions` that head most surely for taking one of the `exits`, and each state's hops to one."""
    exits = exits & actions
    distance = hops(mdps, actions, across(np.logical_or, exits))
    nearer = np.sign(distance[mdps.rows // actions.shape[1]] - distance[mdps.onward.indices])
    advances = exits.copy()
    advances.ravel()[mdps.rows[nearer > 0]] = True
    drift = np.bincount(mdps.rows, mdps.onward.data * nearer, actions.size).reshape(actions.shape)
    merit = np.where(advances & actions, np.where(exits, mdps.leak, drift), -np.inf)
    return advances & actions & (merit >= across(np.maximum, merit)[:, None] - 1e-12), distance


def sustainable(mdps: SparseMDPs, actions: np.ndarray, progress: Progress) -> np.ndarray:
    """Those of the `actions` after which, for as long as the episode lasts, one can go on taking only `actions`."""
    kept = actions & ~mdps.may_enter(~across(np.logical_or, actions))
    stuck = np.flatnonzero(across(np.logical_or, actions) & ~across(np.logical_or, kept)).tolist()
    if not stuck:
        return kept
    # One state at a time, since along a corridor each would take a pass over all the others.
    indptr, rows = (part.tolist() for part in _entering(mdps, kept))
    flags, left, width = kept.ravel().tolist(), kept.sum(axis=1).tolist(), actions.shape[1]
    for number, state in enumerate(stuck):
        if number % _STATES_PER_REPORT == 0:
            progress(0)
        for row in rows[indptr[state] : indptr[state + 1]]:
            if flags[row]:
                flags[row] = False
                left[row // width] -= 1
                if not left[row // width]:
                    stuck.append(row // width)
    return np.reshape(flags, actions.shape)


def sure_to_end(mdps: SparseMDPs, progress: Progress) -> np.ndarray:
    """The actions after which the episode can still be ended for certain."""
    safe = mdps.reward > -np.inf
    while True:
        escapes = hops(mdps, safe, across(np.logical_or, safe & (mdps.leak > 0))) < NEVER
        if not safe[~escapes].any():
            return safe
        progress(0)
        safe = sustainable(mdps, safe & escapes[:, None], progress)


def closed_classes(chains: SparseMDPs) -> tuple[np.ndarray, np.ndarray]:
    """A number for each set of states that all lead to each other, and flags of the states whose set is never left."""
    graph = chains.onward.copy()
    graph.sum_duplicates()
    count, classes = csgraph.connected_components(graph, connection="strong")
    left = np.zeros(count, bool)
    left[classes[chains.leak[:, 0] > 0]] = True
    left[classes[chains.rows[classes[chains.rows] != classes[chains.onward.indices]]]] = True
    return classes, ~left[classes]


def _entering(mdps: SparseMDPs, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the `actions` that lead into each state, and where each state's begin."""
    indices, indptr = mdps.onward.indices, mdps.onward.indptr
    if not (used := actions.ravel()[mdps.rows]).all():
        indices, indptr = indices[used], bounds(mdps.rows[used], actions.size)
    entering = matrix(np.ones(len(indices), bool), indices, indptr, len(actions)).tocsc()
    return entering.indptr, entering.indices
