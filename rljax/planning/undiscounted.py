"""The most that can be earned with no discount: in an episode, or where there is no end, in a step."""

from collections.abc import Sequence

import numpy as np

from rljax.planning.exact import solve
from rljax.planning.problems import tables_of
from rljax.planning.sparse import Progress, unwatched
from rljax.protocol import NO_TIME_LIMIT, Env

_MOST_SWEEPS = 300  # with no time limit; the solver takes over any world that has not settled by then
_NEAR_ONE, _SETTLED = 1e-6, 1e-13


def best_earnings(worlds: Sequence[Env], progress: Progress = unwatched) -> np.ndarray:
    """For worlds of one shape, `[worlds, 2]`: the best return of an episode within its time limit, and 0.

    Where rewards go on for ever: 0, and the best reward a step in the long run.
    """
    mdp, limits = tables_of(worlds), np.array([world.time_limit for world in worlds])
    sweeps = np.where(limits == NO_TIME_LIMIT, _MOST_SWEEPS, limits)
    reward = np.where(True if mdp.legal is None else mdp.legal, (mdp.probability * mdp.reward).sum(axis=-1), -np.inf)
    going_on, v = mdp.probability * ~mdp.terminated, np.zeros((len(worlds), mdp.num_states + 1))
    moving, settled, done = np.arange(len(worlds)), np.zeros(len(worlds), bool), 0
    while len(moving):
        progress(0)
        ahead = v[moving[:, None, None, None], mdp.next_state[moving]]
        new = (reward[moving] + np.einsum("wsak,wsak->wsa", going_on[moving], ahead)).max(axis=-1)
        settled[moving] = np.abs(new - v[moving, :-1]).max(axis=1) <= _SETTLED * np.abs(new).max(axis=1)
        v[moving], done = np.column_stack([new, (new * mdp.start[moving]).sum(axis=1)]), done + 1  # last, a restart's
        moving = moving[~settled[moving] & (sweeps[moving] > done)]
    found = np.column_stack([v[:, -1], np.zeros(len(worlds))])
    for number in np.flatnonzero(~settled & (limits == NO_TIME_LIMIT)).tolist():
        # Near discount 1, v = gain / (1 - discount) + bias.
        nearer, near = (solve(worlds[number], 1 - gap, progress).start_value for gap in (_NEAR_ONE, 2 * _NEAR_ONE))
        gain = 2 * _NEAR_ONE * (nearer - near)
        ends = abs(gain) < _NEAR_ONE * abs(nearer) / 2
        found[number] = (solve(worlds[number], 1, progress).start_value, 0) if ends else (0, gain)
    return found
