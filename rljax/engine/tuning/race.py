"""The rules of the race: which configurations get more steps and more seeds. It trains nothing itself."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rljax import stats

SHARE_OF_THE_GRID = 0.195
_FEWEST_SCOUTS = 8


class Readings(NamedTuple):
    """`[configurations, worlds, seeds]` arrays, in which higher is better, a failure is -inf and NaN was not run."""

    gain: np.ndarray
    speed: np.ndarray
    """Of configurations that end exactly alike, the faster learner goes on."""


class Leg(NamedTuple):
    configs: np.ndarray
    seeds: slice
    is_early: bool = False
    """It ends after a quarter of the steps."""
    carries_on: bool = False
    """From the early one."""


Runner = Callable[[Leg], Callable[[], Readings]]
"""Trains a leg, and gives a function that reads it."""


class Race:
    """All configurations run on a few seeds, and fewer and fewer on more, for a fifth of the grid's steps in all."""

    def __init__(self, kinds: np.ndarray, worlds: int, seeds: int, run: Runner) -> None:
        """`kinds` numbers the configurations by their agent."""
        self._kinds, self._run = kinds, run
        self._ladder = sorted({max(1, seeds * sixteenths // 16) for sixteenths in (1, 3, 8, 16)})
        self._left = SHARE_OF_THE_GRID * len(kinds) * seeds - seeds  # in whole runs a world; the winner's are set aside
        self.early = np.full((len(kinds), worlds, seeds), np.nan)
        self.final = Readings(self.early.copy(), self.early.copy())
        self._scale = np.zeros((worlds, 1)), np.ones((worlds, 1))

    def winner(self, stops_early: bool) -> int:
        configs, seeds = self._first_round(stops_early), self._ladder[0]
        self._scale = _scale_of(self.final.gain[configs, :, :seeds].mean(axis=2))
        for number, more in enumerate(self._ladder[1:], 1):
            rounds = len(self._ladder) - number
            affordable = int(self._left / rounds / (more - seeds))
            configs = self._in_doubt(configs, seeds)[: max(affordable, rounds + 1)]
            if len(configs) == 1:
                break
            self._finish(Leg(np.sort(configs), slice(seeds, more)))
            seeds = more
        return int(self._ranked(configs, seeds)[0])

    def merit(self, gains: np.ndarray) -> np.ndarray:
        """`[..., worlds, seeds]` as `[..., seeds]`. Of several worlds, each counts alike, from -1 to 1 for its best."""
        if gains.shape[-2] == 1:
            return gains[..., 0, :]
        middle, reach = self._scale
        return np.where(np.isneginf(gains), gains, np.maximum((gains - middle) / reach, -1)).mean(axis=-2)

    def _first_round(self, stops_early: bool) -> np.ndarray:
        """Scouts run to the end, and show how far behind early on is hopeless. The others stop if they are as far."""
        everyone, seeds = np.arange(len(self._kinds)), slice(0, self._ladder[0])
        is_scout = _scouts(self._kinds)
        if not stops_early or is_scout.all():
            self._finish(Leg(everyone, seeds))
            return everyone
        read_early, scouts = self._run(Leg(everyone, seeds, is_early=True)), everyone[is_scout]
        self._left -= len(everyone) * seeds.stop / 4
        self._finish(Leg(scouts, seeds, carries_on=True))
        self.early[..., seeds] = read_early().gain
        self._scale = _scale_of(self.final.gain[scouts, :, seeds].mean(axis=2))
        early, ranked = self.merit(self.early[..., seeds]).mean(axis=1), self._ranked(scouts, seeds.stop)
        bars = np.array([_hopeless(early[ranked[self._kinds[ranked] == kind]]) for kind in np.unique(self._kinds)])
        goes_on = ~is_scout & ~(early <= bars[self._kinds])
        if goes_on.any():
            self._finish(Leg(everyone[goes_on], seeds, carries_on=True))
        return everyone[is_scout | goes_on]

    def _finish(self, leg: Leg) -> None:
        for table, found in zip(self.final, self._run(leg)(), strict=True):
            table[leg.configs, :, leg.seeds] = found
        self._left -= (3 / 4 if leg.carries_on else 1) * len(leg.configs) * (leg.seeds.stop - leg.seeds.start)

    def _ranked(self, configs: np.ndarray, seeds: int) -> np.ndarray:
        """The best first: by the fewest failures, then by the mean, then by speed."""
        merit, speed = self.merit(self.final.gain[configs, :, :seeds]), self.final.speed[configs, :, :seeds]
        failures = np.isneginf(merit)
        return configs[np.lexsort((-speed.mean(axis=(1, 2)), -np.where(failures, 0, merit).sum(1), failures.sum(1)))]

    def _in_doubt(self, configs: np.ndarray, seeds: int) -> np.ndarray:
        """The best first, without those that are surely behind it."""
        ranked = self._ranked(configs, seeds)
        merit = self.merit(self.final.gain[ranked, :, :seeds])
        return ranked[stats.tied_with_best(merit, 0)] if seeds >= 3 and np.isfinite(merit[0]).all() else ranked


def _scouts(kinds: np.ndarray) -> np.ndarray:
    """Flags of the first quarter of each agent's configurations, which in a Sobol sequence cover all the space."""
    flags = np.zeros(len(kinds), bool)
    for kind in np.unique(kinds):
        own = np.flatnonzero(kinds == kind)
        flags[own[: max(_FEWEST_SCOUTS, len(own) // 4)]] = True
    return flags


def _hopeless(early: np.ndarray) -> float:
    """Of the scouts' early readings, in the order in which they ended: the highest below all of the better half.

    It is NaN, which stops nothing, unless two are. So where the best start slowly, all go on.
    """
    behind = early[early < early[: -(-len(early) // 2)].min()]
    return behind.max() if len(behind) >= 2 else np.nan


def _scale_of(means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From `[configurations, worlds]`: each world's median, and how far the best is above it, or the worst below."""
    columns = [column[np.isfinite(column)] if np.isfinite(column).any() else np.zeros(1) for column in means.T]
    scales = [(np.median(each), each.max() - np.median(each) or np.ptp(each) or 1) for each in columns]
    middle, reach = np.transpose(scales)[..., None]
    return middle, reach
