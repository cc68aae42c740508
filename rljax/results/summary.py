"""Ranking configurations. A run that diverged, or has no value, counts as the worst possible and is never dropped."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rljax import stats
from rljax.results import windows
from rljax.results.metrics import AT_OWN_DISCOUNT, MEANINGS, OF_EPISODES, Metric
from rljax.results.samples import Samples

if TYPE_CHECKING:
    from rljax.results.findings import Findings

_NEARLY_EQUAL = 0.05
"""However few the seeds, rows further apart than this share of the leader's mean have not ended equally well."""
_MOST_TIERS = 100


def default_metric(result: "Findings") -> str:
    """The error of a prediction, or the return of the final policy where that tells policies apart; else the score."""

    def all_runs_have(name: str) -> bool:
        return name in result.columns and (~np.isnan(result.columns[name]) | result.columns["diverged"]).all()

    if all_runs_have("value_error"):
        return "value_error"
    if all_runs_have("greedy_return") and (result.score_kinds == windows.BY_EPISODE).all():
        return "greedy_return"
    return "score" if result.tallies else "final_return"


def scores(result: "Findings", metric: Metric, runs: np.ndarray) -> np.ndarray:
    """The metric of `runs`, with the worst infinity for a failure. A row in which no run has it is NaN."""
    if metric.of == "column":
        column = result.runs[metric.name].reindex(range(len(result.columns["steps"])))
        values = column.to_numpy(float, na_value=np.nan)[runs]
    elif metric.of == "area":
        values = result.area(metric.name)[runs]
    else:
        values = windows.value_in(result, metric.name, windows.tenths(result)[-1])[runs]
    if metric.name in ("length", "mean_length"):
        values = np.where(np.isnan(values), np.inf, values)  # no episode ended
    diverged = result.columns["diverged"][runs] & (metric.name != "diverged")
    applies = (~np.isnan(values) | diverged).any(axis=-1, keepdims=True)
    return np.where((np.isnan(values) | diverged) & applies, -metric.sign * np.inf, values)


def speed_metric(result: "Findings", metric: Metric) -> Metric:
    """What tells how fast a configuration learned: the same thing, over all training."""
    of_score = "area:score" if result.tallies else "mean_return"
    return result.parsed("area:value_error" if metric.name == "value_error" else of_score)


class Ranking:
    """The rows of `found` in `order`, best first. With no metric asked for, rows that end alike go by their speed."""

    def __init__(self, result: "Findings", found: Samples, asked: str | None, confidence: float = 0.95) -> None:
        self._result, self.found, self._confidence = result, found, confidence
        asked = asked or result.chosen_metric
        self.metric, self.by_speed = result.parsed(asked or result.metric), asked is None
        self.values = scores(result, self.metric, found.runs)
        self._configs = found.runs[:, 0] // len(result.seeds)
        gains = self.metric.sign * self.values
        self.speed_metric = speed_metric(result, self.metric)
        self.speeds = stats.estimate(scores(result, self.speed_metric, found.runs), "mean")
        self._units, self._speed = found.units(gains), self.speed_metric.sign * self.speeds
        untrained = result.columns.get("untrained", np.zeros(len(result.columns["steps"]), bool))
        self.failed = untrained[found.runs].all(axis=1) | ~(gains > -np.inf).all(axis=1)
        self._world = found.labels["env"].factorize()[0] if "env" in found.labels else np.zeros(len(gains), int)
        self._task = self._world * len(gains) + np.unique(self._foresight(), return_inverse=True)[1]
        # Among rows that failures make infinite, the fewest failures come first.
        with np.errstate(invalid="ignore"):
            keys = -self._speed, self.failed, -np.where(np.isinf(gains), 0, gains).sum(axis=1)
            self.order = np.lexsort((*keys, np.isneginf(gains).sum(axis=1), -gains.mean(axis=1), self._foresight()))
        self.tied = np.zeros(len(self.order), bool)
        for places in _places(self._task[self.order]):
            rows = self.order[places]
            self.tied[rows] = self._tied(rows) & ~self.failed[rows]
            if self.by_speed:
                self.order[places] = self._fastest_first(rows)

    @property
    def splits_discounts(self) -> bool:
        return bool(np.ptp(self._foresight()) > 0)

    def by_task(self) -> list[np.ndarray]:
        """The `order` within each set of rows that can be compared: a world, at one discount if the metric needs it."""
        return [self.order[places] for places in _places(self._task[self.order])]

    def by_world(self) -> list[np.ndarray]:
        return [self.order[places] for places in _places(self._world[self.order])]

    def table(self) -> pd.DataFrame:
        """`Findings.summary`."""
        result, found, runs = self._result, self.found, self.found.runs
        added: dict[str, object] = {"runs": runs.shape[1], "metric": self.metric.text}
        for statistic in stats.STATISTICS:
            interval = stats.interval(found.units(self.values, statistic), statistic, self._confidence)
            added |= dict(zip((statistic, f"{statistic}_low", f"{statistic}_high"), interval, strict=True))
        added["tied_with_best"] = self.tied
        added |= {
            name: result.columns[name][runs].sum(axis=1) for name in ("diverged", "untrained") if name in result.columns
        }
        period = "mean_return" if self.metric.name == "mean_return" else "final_return"
        added["no_episode"] = np.isnan(result.columns[period][runs]).sum(axis=1)
        if "regret" in result.columns:
            regret = scores(result, result.parsed("regret"), runs)
            added["optimal"] = np.where(np.isnan(regret), np.nan, regret == 0).mean(axis=1)
        for name in ("score", *MEANINGS):
            if name in result.columns and name in OF_EPISODES:
                added[name] = pd.DataFrame(result.columns[name][runs], dtype=float).mean(axis=1).to_numpy()
            elif name in result.rankable and name not in ("steps", "episodes"):
                added[name] = stats.estimate(scores(result, result.parsed(name), runs), "mean")
        return found.labels.assign(**added).iloc[self.order].rename_axis("config")

    def _foresight(self) -> np.ndarray:
        """An error is smallest at discount 0, so where it is the yardstick, the highest discount comes first."""
        if self.metric.name not in AT_OWN_DISCOUNT:
            return np.zeros(len(self._configs))
        return -self._result.discounts[self._configs]

    def _tied(self, rows: np.ndarray) -> np.ndarray:
        return stats.tied_with_best(self._units[rows], 0, self._confidence)

    def _fastest_first(self, rows: np.ndarray) -> np.ndarray:
        """Cut rows, best mean first, into tiers that end alike, and sort each by speed."""
        means, tiers = stats.estimate(self._units[rows], "mean"), np.arange(len(rows))
        first = 0
        for _ in range(_MOST_TIERS if self._units.shape[1] > 1 else 0):
            if first + 1 >= len(rows) or not np.isfinite(means[first]):
                break
            near = np.sum(means[first:] >= means[first] - _NEARLY_EQUAL * abs(means[first]))
            size = max(1, int(np.cumprod(self._tied(rows[first : first + near])).sum()))
            tiers[first : first + size], first = first, first + size
        return rows[np.lexsort((-self._speed[rows], self.failed[rows], tiers))]


def _places(numbers: np.ndarray) -> list[np.ndarray]:
    """Where each number stands, from the lowest to the highest."""
    places = np.argsort(numbers, kind="stable")
    return np.split(places, np.flatnonzero(np.diff(numbers[places])) + 1)
