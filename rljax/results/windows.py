"""Curves as ratios of sums, so that any stretch of training has one value however it was cut into windows."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rljax.run.budget import window_edges
from rljax.run.curves import windows_in_a_tenth

if TYPE_CHECKING:
    from rljax.results.findings import Findings

BY_EPISODE, DISCOUNTED, BY_STEP = range(3)
"""The kinds of score."""
_COUNTED_ONCE = ("episodes", "regret", "online_regret", "value_error", "greedy_return")  # each window has one reading


def score_kinds(result: "Findings") -> np.ndarray:
    """For each configuration, the kind of score that shows learning in its world. Pooled worlds share one.

    Where time costs nothing, a return cannot tell a quick policy from a slow one. If only the ends pay, and all alike,
    the reward a step can. Otherwise that would favour a quick failure, so the return is discounted.
    """
    worlds = result.configs["env"].factorize()[0] * (not result.has_many_envs)

    def in_world(values: np.ndarray, statistic: str) -> np.ndarray:
        return pd.Series(values).groupby(worlds.repeat(len(result.seeds))).agg(statistic).to_numpy()[worlds]

    tallies, episodes = result.tallies, in_world(result.columns["episodes"].astype(float), "sum")
    early = in_world(result.columns["steps"].astype(float), "sum") - episodes
    gains, losses = (in_world(tallies[name].astype(float), "sum") for name in ("gained_early", "lost_early"))
    least, most = in_world(tallies["least_pay"], "min"), in_world(tallies["most_pay"], "max")
    time_is_free = (gains == 0) & (losses < early / 2)
    ends_pay_alike = np.isclose(least, most, rtol=1e-4, atol=0)
    by_step = (episodes == 0) | (time_is_free & (losses == 0) & ends_pay_alike)
    can_hurry = ~np.isnan(most)  # some episode terminated
    return np.select([by_step, time_is_free & can_hurry], [BY_STEP, DISCOUNTED], BY_EPISODE)


def tenths(result: "Findings") -> list[slice]:
    """The windows of each tenth of training, counted back from the end."""
    points = len(result.curve_x)
    edges = [0, *range(points, 0, -windows_in_a_tenth(points))[::-1]]
    return [slice(*ends) for ends in itertools.pairwise(edges)]


def shares(result: "Findings", curve: str, runs: np.ndarray, tenth: slice) -> tuple[np.ndarray, np.ndarray]:
    """`[runs, windows]` parts of each run's value in one tenth, and the windows' weights, which sum to 1 for a run.

    A run that has no value there has zeros. An episode that lasts the whole tenth counts toward the score as it stands.
    """
    totals, counts = _sums(result, curve, runs, tenth)
    whole = counts.sum(axis=1, keepdims=True)
    if curve == "score":
        counts = np.where(whole > 0, counts, 1 / counts.shape[1])
    return totals / np.maximum(whole, 1), counts / np.maximum(whole, 1)


def value_in(result: "Findings", curve: str, tenth: slice) -> np.ndarray:
    """Every run's value of a curve over one tenth of training."""
    parts, weights = shares(result, curve, np.arange(len(result.columns["steps"])), tenth)
    with np.errstate(invalid="ignore"):
        return np.where(weights.any(axis=1), parts.sum(axis=1), np.nan)


def area(result: "Findings", curve: str) -> np.ndarray:
    """Every run's mean height of a curve, over the tenths in which it has a value."""
    values = np.array([value_in(result, curve, tenth) for tenth in tenths(result)])
    widths = np.array([[tenth.stop - tenth.start] for tenth in tenths(result)]) * ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.nansum(values * widths, axis=0) / widths.sum(axis=0)


def episodes_in(result: "Findings", runs: np.ndarray, windows: slice) -> np.ndarray:
    """`[runs, windows]` episodes that ended."""
    if "episodes" in result.curves:
        return result.curves["episodes"][runs, windows].astype(float)
    return np.tile(np.diff(result.curve_x, prepend=0)[windows].astype(float), (len(runs), 1))


def _steps_in(result: "Findings", runs: np.ndarray, windows: slice) -> np.ndarray:
    if result.curve_unit == "episodes":
        return np.nan_to_num(result.curves["length"][runs, windows]) * episodes_in(result, runs, windows)
    lanes, which = np.unique(result.parallel_envs[runs // len(result.seeds)], return_inverse=True)
    edges = [window_edges(int(result.curve_x[-1]), each, len(result.curve_x)) * float(each) for each in lanes]
    return np.diff(edges, prepend=0)[:, windows][which]


def _sums(result: "Findings", curve: str, runs: np.ndarray, windows: slice) -> tuple[np.ndarray, np.ndarray]:
    if curve == "score":
        return _score_sums(result, runs, windows)
    values = result.curves[curve][runs, windows].astype(float)
    counter = episodes_in if curve in ("return", "length") else _steps_in
    counts: Any = 1.0 if curve in _COUNTED_ONCE else counter(result, runs, windows)
    counts = np.where(np.isnan(values), 0, counts)
    return np.where(counts > 0, values, 0) * counts, counts


def _score_sums(result: "Findings", runs: np.ndarray, windows: slice) -> tuple[np.ndarray, np.ndarray]:
    kinds = result.score_kinds[runs // len(result.seeds), None]
    rewards, steps = _sums(result, "reward", runs, windows)
    returns = rewards if result.curve_unit == "steps" else _sums(result, "return", runs, windows)[0]
    totals = np.choose(kinds, [returns, result.tallies["discounted"][runs, windows], rewards])
    return totals, np.where(kinds == BY_STEP, steps, episodes_in(result, runs, windows))
