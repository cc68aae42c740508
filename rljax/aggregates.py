"""Statistics over several worlds, from `[runs, worlds]` normalised scores (Agarwal and others, 2021).

Their intervals are stratified bootstraps: the worlds stay as they are, and each one's runs are drawn again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rljax import stats
from rljax.base.errors import UsageError, unknown
from rljax.settings import checked, count

_NUMBERS_AT_ONCE = 2**22
STATISTICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "iqm": lambda scores: stats.estimate(scores.reshape(len(scores), -1), "iqm"),
    "mean": lambda scores: scores.mean(axis=(1, 2)),
    "median": lambda scores: np.median(scores.mean(axis=1), axis=1),
    "optimality_gap": lambda scores: 1 - np.minimum(scores, 1).mean(axis=(1, 2)),
}


def normalised(scores: Any, worst: Any, best: Any) -> np.ndarray:
    """(scores - worst) / (best - worst), with bounds for each world. Where they are equal, every score is 0.5."""
    scores, reach = np.asarray(scores, float), np.subtract(best, worst, dtype=float)
    return np.where(reach == 0, 0.5, (scores - worst) / np.where(reach == 0, 1, reach))


def interval(scores: Any, statistic: str = "iqm", confidence: float = 0.95, resamples: int = 2000) -> stats.Interval:
    """The "iqm" or "mean" of all runs, the "median" of the worlds' means, or the "optimality_gap" below 1.

    >>> float(rljax.aggregates.interval([[0.0, 0.5], [0.7, 9.0]]).estimate)
    0.6
    """
    if statistic not in STATISTICS:
        raise unknown("statistic", statistic, STATISTICS)
    return _bootstrapped(STATISTICS[statistic], [scores], confidence, resamples)


def profile(scores: Any, thresholds: Any, confidence: float = 0.95, resamples: int = 2000) -> stats.Interval:
    """The performance profile: for each of `thresholds`, the share of all runs that score above it."""
    thresholds = np.atleast_1d(np.asarray(thresholds, float))

    def above(tables: np.ndarray) -> np.ndarray:
        rows = np.sort(tables.reshape(len(tables), -1))
        return 1 - np.array([np.searchsorted(row, thresholds, "right") for row in rows]) / rows.shape[1]

    return _bootstrapped(above, [scores], confidence, resamples)


def improvement(first: Any, second: Any, confidence: float = 0.95, resamples: int = 2000) -> stats.Interval:
    """The probability that a run of `first` beats one of `second` in a world picked at random. A tie counts half."""
    from scipy.stats import rankdata  # slow to import

    def wins(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        ranks = rankdata(np.concatenate([ours, theirs], axis=1), axis=1)[:, : ours.shape[1]]
        return (ranks.mean(axis=(1, 2)) - (ours.shape[1] + 1) / 2) / theirs.shape[1]

    return _bootstrapped(wins, [first, second], confidence, resamples)


def _bootstrapped(statistic: Callable[..., Any], given: list[Any], confidence: float, resamples: int) -> stats.Interval:
    """`statistic` takes tables with a leading axis of resamples. One run a world gives no interval."""
    tables = [np.asarray(table, float) for table in given]
    if any(table.ndim != 2 or not table.size or table.shape[1] != tables[0].shape[1] for table in tables):
        raise UsageError(f"scores must be [runs, worlds] tables of the same worlds, not {[t.shape for t in tables]}")
    if not all(np.isfinite(table).all() for table in tables):
        raise UsageError("scores must be finite; give a failed run the worst score, such as 0")
    tail = (1 - checked("confidence", confidence, stats.confidence_level)) / 2
    resamples, estimate = checked("resamples", resamples, count(100, 10**6)), statistic(*(t[None] for t in tables))[0]
    if min(map(len, tables)) < 2:
        return stats.Interval(estimate, estimate * np.nan, estimate * np.nan)
    generator, at_once = np.random.default_rng(0), max(1, _NUMBERS_AT_ONCE // sum(table.size for table in tables))

    def drawn(table: np.ndarray, times: int) -> np.ndarray:
        return table[generator.integers(len(table), size=(times, *table.shape)), np.arange(table.shape[1])]

    sizes = np.diff([*range(0, resamples, at_once), resamples])
    found = np.concatenate([statistic(*(drawn(table, size) for table in tables)) for size in sizes])
    return stats.Interval(estimate, *np.quantile(found, [tail, 1 - tail], axis=0))
