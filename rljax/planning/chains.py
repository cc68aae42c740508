"""The values of policies on the host, those that may never end included."""

from dataclasses import replace

import numpy as np

from rljax.planning.graphs import can_reach, closed_classes
from rljax.planning.linear import chain_values
from rljax.planning.sparse import Progress, SparseMDPs

_BALANCED = 1e-11  # a sum this small beside its terms is 0


def policy_values(chains: SparseMDPs, progress: Progress) -> np.ndarray:
    """v: infinite where rewards add up without end, and NaN where they swing for ever."""
    classes, closed = closed_classes(chains)
    restless = np.isin(classes, classes[closed & (chains.reward[:, 0] != 0)])
    if not restless.any():
        return chain_values(chains.ending_at(closed), progress)[0]
    roots = closed & np.isin(np.arange(len(classes)), np.unique(classes, return_index=True)[1])

    def until_a_root(reward: np.ndarray | float, at_root: np.ndarray | float = 0.0) -> np.ndarray:
        paying = replace(chains, reward=np.broadcast_to(reward, classes.shape)[:, None])
        return chain_values(paying.ending_at(roots, at_root), progress)[0]

    def round_trip(reward: np.ndarray | float) -> np.ndarray:
        return np.where(roots, reward + chains.ahead(until_a_root(reward))[:, 0], 0)

    # The mean reward far in the future decides.
    earned, scale = round_trip(chains.reward[:, 0]), round_trip(np.abs(chains.reward[:, 0]))
    gain = np.divide(earned, round_trip(1.0), out=np.zeros_like(earned), where=np.abs(earned) > _BALANCED * scale)
    gains, loses, drift = can_reach(chains, gain > 0), can_reach(chains, gain < 0), until_a_root(0.0, gain)
    gains &= ~loses | (drift > _BALANCED * np.abs(gain).max())
    loses &= ~can_reach(chains, gain > 0) | (drift < -_BALANCED * np.abs(gain).max())
    endless = can_reach(chains, restless)
    v = chain_values(chains.ending_at(closed | endless), progress)[0]
    return np.select([gains, loses, endless], [np.inf, -np.inf, np.nan], v)
