"""Regret, as the discounted sum of what each action loses. No two values are subtracted, so a tiny one is right too."""

from dataclasses import replace

import numpy as np

from rljax.planning.graphs import closed_classes
from rljax.planning.linear import chain_values
from rljax.planning.optimum import LEAST_LOSS, Optimum
from rljax.planning.sparse import Progress, across


def regrets(optimum: Optimum, problems: np.ndarray, policy: np.ndarray, progress: Progress) -> np.ndarray:
    """For each of the listed `problems`, the regret of `policy`: probabilities for their states, end to end.

    It is 0 only for an optimal policy, inf for one that may take an action that its state lacks, and NaN for one that
    may have no action to take.
    """
    chains, places = optimum.mdps.following(policy, problems), optimum.mdps.places(problems)[0]
    reached = chains.reached()
    chains, places, policy = chains.only(reached), places[reached], policy.take(reached, axis=0)
    losses, best = np.where(policy > 0, optimum.loss.take(places, axis=0), 0), optimum.v[places]
    loss = np.where(across(np.logical_or, policy > 0) & ~np.isnan(best), across(np.add, policy * losses), np.nan)
    if (chains.leak == 0).any():
        closed = closed_classes(chains)[1]
        # What never ends either loses again and again, or forgoes all that it could have had.
        swings = np.where(chains.reward[:, 0] == 0, best.clip(0), np.nan)
        forgone = np.where(loss == 0, np.where(best > -np.inf, swings, 0), loss + np.inf)
        loss, chains = np.where(closed, forgone, loss), chains.ending_at(closed)
    unbounded = chains.by_problem(np.logical_or, loss == np.inf) & ~chains.by_problem(np.logical_or, np.isnan(best))
    regret = np.where(unbounded, np.inf, chains.by_problem(np.maximum, loss))
    if (lossy := np.isfinite(regret) & (regret > 0)).any():
        chains = replace(chains, reward=loss[:, None])
        chains = chains if lossy.all() else chains.only(np.flatnonzero(lossy[chains.problem]))
        regret[lossy] = np.maximum(chains.at_start(chain_values(chains, progress)[0]), LEAST_LOSS)
    return regret
