"""Estimates over seeds, with bootstrap intervals. Samples lie along the last axis; infinite values are allowed."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from rljax.errors import UsageError
from rljax.settings import checked, number

RESAMPLES = 2000
_LARGEST_RESAMPLE = 1000
_ROWS_AT_ONCE = 2048
_TRIMS = {"mean": 0.0, "iqm": 0.25, "median": 0.5}


class Interval(NamedTuple):
    estimate: Any
    low: Any
    high: Any


def interval(samples: Any, statistic: str = "mean", confidence: float = 0.95) -> Interval:
    """The "mean", "median" or "iqm" (interquartile mean), with an interval; that of one sample is NaN.

    It is the percentile bootstrap, widened for small samples as a t interval is (Hesterberg, 2015). Past 1,000
    samples, resamples of 1,000 are drawn and their spread is scaled. The same data always give the same interval.
    """
    if statistic not in _TRIMS:
        raise UsageError(f"statistic must be one of {', '.join(_TRIMS)}, not {statistic!r}")
    samples, confidence = np.asarray(samples, float), checked("confidence", confidence, number(0.5, 0.999))
    if samples.ndim == 0 or samples.size == 0:
        raise UsageError("an interval needs at least one sample")
    size = samples.shape[-1]
    ordered = np.sort(samples.reshape(-1, size), axis=1)
    with np.errstate(invalid="ignore"):
        estimate = ordered[:, _middle(size, statistic)].mean(axis=1)
    estimate[np.isnan(ordered[:, -1])] = np.nan
    bounds = np.full((2, len(ordered)), np.nan)
    if size > 1:
        for first in range(0, len(ordered), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            bounds[:, rows] = _bounds(ordered[rows], estimate[rows], statistic, confidence)
    return Interval(*(values.reshape(samples.shape[:-1])[()] for values in (estimate, *bounds)))


def paired_difference(first: Any, second: Any, confidence: float = 0.95) -> Interval:
    """The mean of first - second over pairs that share a seed. Two equal infinities differ by 0."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    if first.shape != second.shape:
        raise UsageError(f"paired samples must have the same shape, not {first.shape} and {second.shape}")
    return interval(np.subtract(first, second, out=np.zeros(first.shape), where=first != second), "mean", confidence)


def tied_with_best(scores: np.ndarray, best: int, confidence: float = 0.95) -> np.ndarray:
    """Which rows of `[configurations, seeds]` scores a paired t-test cannot tell from row `best`; higher is better.

    The level is shared among the comparisons (Bonferroni). An infinite score counts as one span past the finite ones.
    """
    configurations, seeds = scores.shape
    if seeds < 2 or configurations < 2:
        return np.ones(configurations, bool)
    finite = scores[np.isfinite(scores)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    scores = np.clip(scores, low - (high - low or 1), high + (high - low or 1))
    gaps = scores[best] - scores
    threshold = -special.stdtrit(seeds - 1, (1 - confidence) / 2 / (configurations - 1))
    return gaps.mean(axis=1) <= threshold * gaps.std(axis=1, ddof=1) / np.sqrt(seeds)


def _middle(size: int, statistic: str) -> slice:
    cut = min(int(size * _TRIMS[statistic]), (size - 1) // 2)
    return slice(cut, size - cut)


@functools.lru_cache(maxsize=3)
def _resampler(size: int, statistic: str) -> sparse.csr_array:
    """Each statistic is a weighted sum of the sorted samples, so all resamples of all rows are one matrix product."""
    drawn = min(size, _LARGEST_RESAMPLE)
    picks = np.sort(np.random.default_rng(0).integers(size, size=(RESAMPLES, drawn)), axis=1)[
        :, _middle(drawn, statistic)
    ]
    starts = np.arange(RESAMPLES + 1) * picks.shape[1]
    return sparse.csr_array((np.full(picks.size, 1 / picks.shape[1]), picks.ravel(), starts), (RESAMPLES, size))


def _bounds(ordered: np.ndarray, estimate: np.ndarray, statistic: str, confidence: float) -> np.ndarray:
    size = ordered.shape[1]
    tail = special.ndtr(np.sqrt(size / (size - 1)) * special.stdtrit(size - 1, (1 - confidence) / 2))
    rank = int(tail * RESAMPLES)
    resampled = np.sort(np.ascontiguousarray((_resampler(size, statistic) @ ordered.T).T), axis=1)
    bounds = resampled[:, [rank, -1 - rank]].T
    undefined = np.isnan(resampled[:, -1])  # a resample held both infinities
    bounds[:, undefined] = [[-np.inf], [np.inf]]
    finite = np.isfinite(estimate)
    scale = np.sqrt(min(size, _LARGEST_RESAMPLE) / size)
    bounds[:, finite] = estimate[finite] + scale * (bounds[:, finite] - estimate[finite])
    bounds[:, np.isnan(ordered[:, -1])] = np.nan
    return np.stack(
        [
            np.minimum(bounds[0], np.where(finite, estimate, bounds[0])),
            np.fmax(bounds[1], np.where(finite, estimate, bounds[1])),
        ]
    )
