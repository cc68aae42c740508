"""Estimates with intervals, from independent samples along the last axis. Infinite values are allowed."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rljax.base.errors import UsageError
from rljax.settings import checked, number

STATISTICS = ("mean", "median", "iqm")
confidence_level = number(0.5, 0.999)


class Interval(NamedTuple):
    estimate: Any
    low: Any
    high: Any


def estimate(samples: np.ndarray, statistic: str) -> np.ndarray:
    """The "mean", "median" or "iqm" (interquartile mean)."""
    size = samples.shape[-1]
    cut = _trimmed(size, statistic)
    middle = np.sort(samples)[..., cut : size - cut] if cut else samples
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(samples).any(axis=-1), np.nan, middle.mean(axis=-1))


def interval(samples: Any, statistic: str = "mean", confidence: float = 0.95) -> Interval:
    """The `estimate`, with an interval. Its ends are NaN where the samples are too few, or infinite, for an honest one.

    The mean's is Student's, stretched toward a long tail; the iqm's is Tukey and McLaughlin's; the median's lies
    between order statistics.

    >>> [round(float(x), 2) for x in rljax.stats.interval([1, 2, 3])]
    [2.0, -0.48, 4.48]
    """
    if statistic not in STATISTICS:
        raise UsageError(f"statistic must be one of {', '.join(STATISTICS)}, not {statistic!r}")
    samples, confidence = np.asarray(samples, float), checked("confidence", confidence, confidence_level)
    if samples.ndim == 0 or samples.size == 0:
        raise UsageError("an interval needs at least one sample")
    centre = estimate(samples, statistic)
    bounds_of = {"mean": _bounds_of_mean, "median": _bounds_of_median, "iqm": _bounds_of_iqm}[statistic]
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        bounds = bounds_of(samples, centre, (1 - confidence) / 2) if samples.shape[-1] > 1 else (np.nan, np.nan)
    low, high = (np.where(np.isfinite(centre), bound, np.nan)[()] for bound in bounds)
    return Interval(centre[()], low, high)


def tolerance(samples: Any, share: float = 0.9, confidence: float = 0.95) -> Interval:
    """The median, and order statistics between which `share` of all runs lie, whatever their distribution (Wilks).

    The ends are NaN where the samples are too few: the defaults need 46. Unlike an `interval`, it does not shrink.
    """
    samples, confidence = np.asarray(samples, float), checked("confidence", confidence, confidence_level)
    if samples.ndim == 0 or samples.size == 0:
        raise UsageError("an interval needs at least one sample")
    size, ordered, median = samples.shape[-1], np.sort(samples), estimate(samples, "median")
    inside = size - 2 * np.arange(1, size // 2 + 1)
    rank = int(np.sum(special.bdtr(inside, size, checked("share", share, confidence_level)) >= confidence))
    low, high = (np.where(np.isnan(median) | (rank == 0), np.nan, ordered[..., k])[()] for k in (rank - 1, -rank))
    return Interval(median[()], low, high)


def differences(first: Any, second: Any) -> np.ndarray:
    """first - second, in which two equal infinities differ by 0."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    if first.shape != second.shape:
        raise UsageError(f"paired samples must have the same shape, not {first.shape} and {second.shape}")
    return np.subtract(first, second, out=np.zeros(first.shape), where=first != second)


def paired_difference(first: Any, second: Any, confidence: float = 0.95) -> Interval:
    """The mean of the `differences` over pairs that share a seed."""
    return interval(differences(first, second), "mean", confidence)


def tied_with_best(scores: np.ndarray, best: int, confidence: float = 0.95) -> np.ndarray:
    """Which rows of `[configurations, samples]` scores a paired t-test cannot tell from row `best`; higher is better.

    The level is shared among the comparisons (Bonferroni). A row with a score of -inf has failed, and is never tied.
    One sample allows no test, so then only an equal score is tied.
    """
    configurations, size = scores.shape
    gaps = differences(np.broadcast_to(scores[best], scores.shape), scores)
    threshold = -special.stdtrit(size - 1, (1 - confidence) / 2 / max(1, configurations - 1))

    def could_be_luck(gaps: np.ndarray) -> np.ndarray:
        return gaps.mean(axis=1) <= (threshold * gaps.std(axis=1, ddof=1) / np.sqrt(size) if size > 1 else 0)

    with np.errstate(invalid="ignore", over="ignore"):
        # One huge loss swells the variance more than the mean, and would excuse a row that loses everywhere.
        capped = np.minimum(gaps, 2 * np.median(np.abs(gaps), axis=1, keepdims=True))
        return could_be_luck(gaps) & could_be_luck(capped) & (scores > -np.inf).all(axis=1)


def _trimmed(size: int, statistic: str) -> int:
    """How many samples a statistic leaves out at each end."""
    return {"mean": 0, "iqm": size // 4, "median": (size - 1) // 2}[statistic]


def _bounds_of_mean(samples: np.ndarray, mean: np.ndarray, tail: float) -> tuple[Any, Any]:
    """Each end is the farther of Student's and of that after Hall's transformation, which removes skew."""
    size, deviations = samples.shape[-1], samples - mean[..., None]
    spread = np.sqrt((deviations**2).sum(axis=-1) / (size - 1))
    standard = deviations / spread[..., None]
    skew = np.nan_to_num((standard * standard * standard).sum(axis=-1)) * size / ((size - 1) * max(1, size - 2))
    bend = skew / (6 * np.sqrt(size))
    quantile = -special.stdtrit(size - 1, tail)

    def reach(bend: np.ndarray) -> np.ndarray:
        root = np.cbrt(1 + 6 * bend * (quantile - bend))
        return np.maximum(quantile, 3 * (quantile - bend) / (root**2 + root + 1)) * spread / np.sqrt(size)

    return mean - reach(bend), mean + reach(-bend)


def _bounds_of_iqm(samples: np.ndarray, iqm: np.ndarray, tail: float) -> tuple[Any, Any]:
    size, ordered = samples.shape[-1], np.sort(samples)
    cut = _trimmed(size, "iqm")
    kept = size - 2 * cut
    winsorised = np.clip(ordered, ordered[..., [cut]], ordered[..., [-1 - cut]])
    margin = -special.stdtrit(kept - 1, tail) * np.sqrt(size * winsorised.var(axis=-1) / (kept * (kept - 1)))
    return iqm - margin, iqm + margin


def _bounds_of_median(samples: np.ndarray, median: np.ndarray, tail: float) -> tuple[Any, Any]:
    """By the sign test, interpolated between neighbouring samples as Hettmansperger and Sheather do."""
    size, ordered = samples.shape[-1], np.sort(samples)
    misses = special.bdtr(np.arange(size // 2 + 1), size, 0.5)  # the chance that sample k lies above the median
    outer = int(np.sum(misses <= tail)) - 1
    if outer < 0:
        return np.nan, np.nan
    part = (tail - misses[outer]) / (misses[outer + 1] - misses[outer])
    share = (size - outer - 1) * part / (outer + 1 + (size - 2 * outer - 2) * part)
    return tuple(
        (1 - share) * side[..., outer] + share * side[..., outer + 1] for side in (ordered, ordered[..., ::-1])
    )
