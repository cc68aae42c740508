"""The most that can be earned with no discount: in an episode, or in a step where episodes are no fair measure."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from rljax.base.errors import UsageError
from rljax.mdp import MDP, RestartingMDP
from rljax.planning.exact import solve
from rljax.planning.problems import tables_of
from rljax.planning.sparse import Progress, unwatched
from rljax.protocol import NO_TIME_LIMIT, Env

_MOST_SWEEPS = 300  # with no time limit; the solver takes over any world that has not settled by then
_NEAR_ONE, _SETTLED = 1e-6, 1e-13


def best_earnings(worlds: Sequence[Env], progress: Progress = unwatched) -> np.ndarray:
    """For worlds of one shape, `[worlds, 2]`: the best return of an episode within its time limit, and 0.

    Where an episode may last for ever at no cost, or must: 0, and the best reward a step in the long run.
    """
    mdp, limits = tables_of(worlds), np.array([world.time_limit for world in worlds])
    reward = np.where(True if mdp.legal is None else mdp.legal, (mdp.probability * mdp.reward).sum(axis=-1), -np.inf)
    unlimited = limits == NO_TIME_LIMIT
    stalls = _can_stall(mdp, reward, progress) & unlimited if unlimited.any() else unlimited
    returns, settled = _within(mdp, reward, np.where(unlimited, _MOST_SWEEPS * ~stalls, limits), progress)
    found = np.column_stack([returns, np.zeros(len(worlds))])
    for number in np.flatnonzero(unlimited & ~settled).tolist():
        found[number] = np.nan, 0
        with contextlib.suppress(UsageError):  # rewards add up without end
            found[number, 0] = np.nan if stalls[number] else solve(worlds[number], 1, progress).start_value
        if not np.isfinite(found[number, 0]):
            found[number] = 0, _gain(mdp, number, progress)
    return found


def _ahead(mdp: MDP, values: np.ndarray, which: np.ndarray) -> np.ndarray:
    """`[worlds, S, A]`: the mean of `[worlds, S]` values after each action, with 0 for an end."""
    with_restart = np.column_stack([values, (values * mdp.start[which]).sum(axis=1)])
    following = with_restart[np.arange(len(which))[:, None, None, None], mdp.next_state[which]]
    return np.einsum("wsak,wsak->wsa", mdp.probability[which] * ~mdp.terminated[which], following)


def _within(mdp: MDP, reward: np.ndarray, steps: np.ndarray, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """The best return in so many `steps`, by backward induction, and whether more would change nothing."""
    v, settled, done = np.zeros(mdp.start.shape), np.zeros(len(steps), bool), 0
    while len(moving := np.flatnonzero(~settled & (steps > done))):
        progress(0)
        new = (reward[moving] + _ahead(mdp, v[moving], moving)).max(axis=-1)
        settled[moving] = np.abs(new - v[moving]).max(axis=1) <= _SETTLED * np.abs(new).max(axis=1)
        v[moving], done = new, done + 1
    return (v * mdp.start).sum(axis=1), settled


def _can_stall(mdp: MDP, reward: np.ndarray, progress: Progress) -> np.ndarray:
    """Whether a policy can get to where it never ends and never pays."""
    everyone = np.arange(len(reward))

    def until_still(change: Callable[[np.ndarray], np.ndarray], flags: np.ndarray) -> np.ndarray:
        while not np.array_equal(flags, changed := change(flags)):
            progress(0)
            flags = changed
        return flags

    is_free = (reward >= 0) & ~(mdp.terminated & (mdp.probability > 0)).any(axis=-1)
    safe = until_still(lambda safe: (is_free & (_ahead(mdp, ~safe, everyone) == 0)).any(-1), is_free.any(-1))
    near = until_still(lambda near: near | ((reward > -np.inf) & (_ahead(mdp, near, everyone) > 0)).any(-1), safe)
    return (near * mdp.start).any(axis=1)


def _gain(mdp: MDP, number: int, progress: Progress) -> float:
    """With each end leading to a new start. Near discount 1, v = gain / (1 - discount) + bias."""
    ends, legal = mdp.terminated[number], None if mdp.legal is None else mdp.legal[number]
    after = np.where(ends, mdp.num_states, mdp.next_state[number])
    endless = RestartingMDP(after, mdp.probability[number], mdp.reward[number], ends & False, mdp.start[number], legal)
    nearer, near = (solve(endless, 1 - gap, progress).start_value for gap in (_NEAR_ONE, 2 * _NEAR_ONE))
    return 2 * _NEAR_ONE * float(nearer - near)
