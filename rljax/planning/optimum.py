"""Policy iteration on the host: each policy is evaluated exactly, and sweeps of backups find the next."""

from dataclasses import dataclass, replace

import numpy as np

from rljax.planning.graphs import NEVER, can_reach, sure_to_end, sustainable, toward
from rljax.planning.linear import FAINT, chain_values
from rljax.planning.problems import Problems
from rljax.planning.sparse import Progress, SparseMDPs, across, matrix
from rljax.planning.sweeping import swept

LEAST_LOSS = float(np.finfo(float).tiny)
"""Stands for a loss that underflows."""
_ROUNDING = 1e-14  # of an advantage, beside the size of its terms
_FIRST_SWEEPS, _MOST_SWEEPS, _MOST_ROUNDS = 4, 100, 1000


@dataclass(frozen=True, eq=False)
class Optimum:
    mdps: SparseMDPs
    v: np.ndarray
    """NaN throughout a problem that has no answer."""
    loss: np.ndarray
    """`[N, A]`: v* - q*, free of the cancellation in that difference, and exactly 0 for a best action."""
    optimal: np.ndarray
    """`[N, A]` flags of best actions, any choice among which is an optimal policy."""
    rounds: int


def optimise(problems: Problems, progress: Progress) -> Optimum:
    """Solve problems whose discounts are all 1, or all below it."""
    if problems.discount[0] == 1:
        return _undiscounted(problems.mdps, problems.pays, progress)
    mdps, legal = problems.mdps, problems.mdps.reward > -np.inf
    heading, distance = toward(mdps, legal, problems.pays)
    # No state is worth less than the poorest would be if it could repeat its best step for ever.
    repeated = np.divide(mdps.reward, mdps.leak, out=np.full(legal.shape, np.inf), where=mdps.leak > 0)
    floor = mdps.by_problem(np.minimum, across(np.maximum, repeated))[mdps.problem]
    v, size, rounds = _iterate(mdps, _first(heading, legal), distance, floor, progress)
    loss = _losses(mdps, v, size)
    # Where values underflow, the best actions are those that head for a reward. At discount 0, a 0 is exact.
    if (faint := (size < FAINT / _ROUNDING) & (distance < NEVER) & (problems.discount > 0)[mdps.problem]).any():
        heading, distance = toward(mdps, loss == 0, problems.pays)
        loss[(faint & (distance < NEVER))[:, None] & ~heading & (loss == 0)] = LEAST_LOSS
    # A copy, since an answer is kept and what the original has cached is large.
    return Optimum(replace(mdps), v + problems.baseline[mdps.problem], loss, loss == 0, rounds)


def _undiscounted(mdps: SparseMDPs, pays: np.ndarray, progress: Progress) -> Optimum:
    """Idling for ever counts as ending with nothing. A state that can neither idle nor end is worth -inf."""
    legal, goes_on = mdps.reward > -np.inf, mdps.leak == 0
    idle = sustainable(mdps, goes_on & (mdps.reward == 0), progress)
    stopping = _with_stop(mdps, across(np.logical_or, idle))
    safe = sure_to_end(stopping, progress)
    doomed = ~across(np.logical_or, safe)
    stopping = replace(stopping, reward=np.where(safe, stopping.reward, -np.inf)).ending_at(doomed)
    allowed, ends = stopping.reward > -np.inf, stopping.leak > 0
    heading, distance = toward(stopping, allowed, ends & np.pad(pays, ((0, 0), (0, 1))))
    leaving, exit_distance = toward(stopping, allowed, ends)
    distance = np.where(distance < NEVER, distance, exit_distance)
    v, size, rounds = _iterate(stopping, _first(heading, leaving), distance, None, progress)
    # A trap with gains in it could be worth anything.
    unclear = across(np.logical_or, goes_on & (mdps.reward > 0) & ~safe[:, :-1])
    v = np.where(mdps.by_problem(np.logical_or, unclear)[mdps.problem], np.nan, np.where(doomed, v - np.inf, v))

    losses = _losses(stopping, np.where(doomed, 0, v), size)
    loss, content = np.where(legal, losses[:, :-1], np.inf), (losses[:, -1] == 0)[:, None]
    optimal = loss == 0
    # A loop of best actions loses nothing at any step, yet it never collects what the state is worth.
    if (candidates := optimal & goes_on & ~doomed[:, None])[mdps.reward >= 0].any():
        heading = toward(mdps, optimal, ~goes_on | (idle & content))[0]
        optimal &= heading | (idle & content) | ~sustainable(mdps, candidates, progress)
    return Optimum(replace(mdps), v, loss, optimal, rounds)


def _iterate(
    mdps: SparseMDPs, policy: np.ndarray, distance: np.ndarray, floor: np.ndarray | None, progress: Progress
) -> tuple[np.ndarray, np.ndarray, int]:
    """v*, the scale of its rounding, and the rounds taken. Without a `floor` under v*, `policy` must always end."""
    found, sizes, places = np.full(len(policy), np.nan), np.zeros(len(policy)), np.arange(len(policy))
    v, size, rounds = floor, sizes, 0
    while rounds < _MOST_ROUNDS:
        states, before = np.arange(len(policy)), policy
        if v is not None:
            v = swept(mdps, distance[places], v, min(_FIRST_SWEEPS << 2 * rounds, _MOST_SWEEPS), progress, not rounds)
            best = _losses(mdps, v, np.maximum(size, np.abs(v))) == 0
            policy = np.where(best[states, policy], policy, best.argmax(axis=1))
        chains, endless = _chains(mdps, policy), np.zeros(len(policy), bool)
        if floor is None and (trapped := ~can_reach(chains, chains.leak[:, 0] > 0)).any():
            # Sweeps can leave a loop tied with the way out. One that beats every way out gains for ever.
            leaving, hops = toward(mdps, best, mdps.leak > 0)
            policy, endless = np.where(trapped, leaving.argmax(axis=1), policy), hops == NEVER
            endless = mdps.by_problem(np.logical_or, endless)[mdps.problem]
            chains = _chains(mdps, policy).ending_at(endless)
        (v, size), rounds = chain_values(chains, progress), rounds + 1
        improvable = mdps.by_problem(np.logical_or, _losses(mdps, v, size)[states, policy] > 0)
        # A gain that sweeps could not confirm is rounding.
        improvable = (improvable & mdps.by_problem(np.logical_or, (policy != before) | (rounds == 1)))[mdps.problem]
        done = ~improvable & ~endless
        found[places[done]], sizes[places[done]] = v[done], size[done]
        if not len(rest := np.flatnonzero(improvable & ~endless)):
            break
        mdps = mdps if len(rest) == len(places) else mdps.only(rest)
        places, policy, v, size = places[rest], policy[rest], v[rest], size[rest]
    return found, sizes, rounds


def _losses(mdps: SparseMDPs, v: np.ndarray, size: np.ndarray) -> np.ndarray:
    """How far each action falls short of its state's best, given `v`; 0 if that may be rounding."""
    advantage = mdps.reward + mdps.ahead(v) - mdps.outflow * v[:, None]
    margin = _ROUNDING * (mdps.ahead(size) + mdps.outflow * size[:, None]) + FAINT
    surely_had = across(np.maximum, advantage - margin)[:, None]
    return np.where(advantage + margin >= surely_had, 0, across(np.maximum, advantage)[:, None] - advantage)


def _first(preferred: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return np.where(across(np.logical_or, preferred)[:, None], preferred, otherwise).argmax(axis=1)


def _chains(mdps: SparseMDPs, policy: np.ndarray) -> SparseMDPs:
    rows = np.arange(len(policy)) * mdps.leak.shape[1] + policy
    leak, reward = (part.reshape(-1, 1)[rows] for part in (mdps.leak, mdps.reward))
    return replace(mdps, onward=mdps.onward[rows], leak=leak, reward=reward)


def _with_stop(mdps: SparseMDPs, states: np.ndarray) -> SparseMDPs:
    """With one more action, which the flagged `states` have: to end with nothing."""
    counts = np.pad(np.diff(mdps.onward.indptr).reshape(mdps.leak.shape), ((0, 0), (0, 1)))
    row_starts = np.cumulative_sum(counts.ravel(), include_initial=True)
    return replace(
        mdps,
        onward=matrix(mdps.onward.data, mdps.onward.indices, row_starts, len(states)),
        leak=np.column_stack([mdps.leak, np.ones(len(states))]),
        reward=np.column_stack([mdps.reward, np.where(states, 0, -np.inf)]),
    )
