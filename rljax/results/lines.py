"""The mean curve of some runs, with its band. Over any tenth of training it averages to their mean in the table."""

from typing import TYPE_CHECKING

import numpy as np

from rljax import stats
from rljax.results import windows
from rljax.results.samples import Samples

if TYPE_CHECKING:
    from rljax.results.findings import Findings

_FEWEST_EPISODES = 50  # behind a point of the score, which is a window's reward over the episodes that ended in it


def mean_curve(result: "Findings", curve: str, found: Samples, row: int, band: bool = True) -> stats.Interval:
    """`[points]` arrays for one row of `found`; NaN through a tenth in which no run has a value."""
    runs, x = found.runs[row], result.curve_x
    by_step = result.score_kinds[runs[0] // len(result.seeds)] == windows.BY_STEP
    sparse = curve == "score" and result.curve_unit == "steps" and not by_step
    places, pieces, known = [], [], np.zeros(len(x), bool)
    for tenth in windows.tenths(result):
        parts, weights = windows.shares(result, curve, runs, tenth)
        if not weights.any():
            continue
        evidence = windows.episodes_in(result, runs, tenth).sum(axis=0) / _FEWEST_EPISODES if sparse else weights.any(0)
        firsts, known[tenth] = _stretches(evidence), True
        places.append(np.add.reduceat(x[tenth], firsts) / np.diff(firsts, append=len(evidence)))
        parts, weights = (np.add.reduceat(each, firsts, axis=1).T for each in (parts, weights))
        pieces.append(_ratio(parts, weights, found, band))
    if not pieces:
        return stats.Interval(*np.full((3, len(x)), np.nan))
    lines = (np.interp(x, np.concatenate(places), line) for line in np.concatenate(pieces, axis=1))
    return stats.Interval(*(np.where(known, line, np.nan) for line in lines))


def tolerance_band(result: "Findings", curve: str, runs: np.ndarray, share: float) -> tuple[np.ndarray, stats.Interval]:
    """The middle of each tenth of training, and there the `stats.tolerance` of the runs that have a value."""
    places, bands = [], []
    for tenth in windows.tenths(result):
        parts, weights = windows.shares(result, curve, runs, tenth)
        values = parts.sum(axis=1)[weights.any(axis=1)]
        places.append(result.curve_x[tenth].mean())
        bands.append(stats.tolerance(values if len(values) else [np.nan], share))
    return np.array(places), stats.Interval(*np.transpose(bands))


def _stretches(evidence: np.ndarray) -> np.ndarray:
    """The first windows of the shortest stretches that each hold `evidence` of 1."""
    firsts, held = [0], 0.0
    for window, amount in enumerate(evidence.tolist()):
        held += amount
        if held >= 1:
            firsts.append(window + 1)
            held = 0.0
    return np.array(firsts[:-1] or [0])


def _ratio(parts: np.ndarray, weights: np.ndarray, found: Samples, band: bool) -> np.ndarray:
    """`[3, stretches]`: the ratio of the sums over runs, and its interval by the delta method."""
    with np.errstate(invalid="ignore"):
        ratio = parts.sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
        if not band:
            return np.tile(ratio[:, 0], (3, 1))
        influences = ratio + (parts - ratio * weights) / weights.mean(axis=1, keepdims=True)
    _, low, high = stats.interval(found.units(influences))
    several = (found.units(weights) > 0).sum(axis=1) > 1
    return np.array([ratio[:, 0], np.where(several, low, np.nan), np.where(several, high, np.nan)])
