"""Configurations compared over worlds whose scores have different scales."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rljax import aggregates, stats
from rljax.base.errors import UsageError, unknown
from rljax.results import summary
from rljax.results.samples import matching, pooled
from rljax.results.table import drawn, span, wrapped
from rljax.results.text import cell, label, names_of
from rljax.settings import checked, count

if TYPE_CHECKING:
    from rljax.results.findings import Findings


class Comparison:
    """What `Result.across_worlds` gives. A world is an environment with one choice of its settings."""

    def __init__(self, result: "Findings", metric: str | None, bounds: Mapping[str, Any] | None) -> None:
        self.metric = result.parsed(metric or result.metric)
        self.metric.check_one_discount(result.discounts)
        of_worlds = [name for name in result.configs if name == "env" or name.startswith("env.")]
        varied = ["env", *(name for name in of_worlds[1:] if result.configs[name].nunique() > 1)]
        names = [", ".join(map(_part, varied, row)).strip(", ") for row in result.configs[varied].to_numpy()]
        configs = result.configs.drop(columns=of_worlds[1:]).assign(env=names)
        places, worlds = pd.factorize(configs["env"])
        _check_all_worlds(configs, worlds)
        order = np.argsort(places, kind="stable")
        found = pooled(configs.iloc[order], result.samples().runs[order], False)
        values = summary.scores(result, self.metric, found.runs.reshape(len(found.runs), len(worlds), -1))
        if np.isnan(values).all():
            raise UsageError(f"no run has a value of {self.metric.text}; choose another metric")
        self.result, self.configs = result, result.configs.iloc[found.runs[:, 0] // len(result.seeds)]
        """The sweep, and its first configuration for each row."""
        self.labels = found.labels
        """A row for each agent and choice of its settings."""
        self.bounds = self._bounds(values, worlds, bounds)
        """By world: the `worst` value, which scores 0, and the `best`, which scores 1."""
        self._is_relative = bounds is None
        values = values.swapaxes(1, 2)
        scores = aggregates.normalised(values, *self.bounds.to_numpy().T)
        floor = np.where(np.isfinite(scores), scores, 0).min(axis=(0, 1), initial=0)
        self.scores: np.ndarray = np.where(np.isfinite(values), scores, floor)
        """`[rows of labels, seeds, worlds]`. A run that failed has 0, or the world's lowest if that is less."""

    def summary(self, confidence: float = 0.95) -> pd.DataFrame:
        """A row for each configuration, by its interquartile mean: each of `aggregates.interval`'s statistics."""
        table = self.labels.copy()
        for name in aggregates.STATISTICS:
            found = [aggregates.interval(scores, name, confidence) for scores in self.scores]
            table[[name, f"{name}_low", f"{name}_high"]] = np.array(found)
        return table.iloc[self.order].rename_axis("config")

    @property
    def order(self) -> np.ndarray:
        """The rows of `labels`, the best first."""
        return np.lexsort([-aggregates.STATISTICS[name](self.scores) for name in ("mean", "iqm")])

    def improvement(
        self, first: Mapping[str, Any], second: Mapping[str, Any], confidence: float = 0.95
    ) -> stats.Interval:
        """The probability that a run of `first` beats one of `second`. Give each as {"agent": ..., setting: ...}."""
        ours, theirs = (self.scores[matching(self.labels, labels)[0]] for labels in (first, second))
        return aggregates.improvement(ours, theirs, confidence)

    def table(self, top: int = 20) -> str:
        """The first rows, as `rljax compare` prints them."""
        rows, (_, seeds, worlds) = self.order[: checked("top", top, count(1))], self.scores.shape
        columns = {name: list(map(label, values.iloc[rows])) for name, values in self.labels.items()}
        means = [aggregates.interval(self.scores[row]) for row in rows]
        chances = [aggregates.improvement(self.scores[rows[0]], self.scores[row]) for row in rows[1:]]
        columns |= {
            "iqm": [cell(float(each.estimate)) for each in means],
            "95% interval": [span(*each[1:]) for each in means],
        }
        columns["first row wins"] = [
            "",
            *(f"{each.estimate:.0%}" + f" ({each.low:.0%} to {each.high:.0%})" * (seeds > 1) for each in chances),
        ]
        scale = (
            "the worst of these runs scores 0 and the best 1" if self._is_relative else "the given bounds score 0 and 1"
        )
        size = f"{worlds:,} world{'s' * (worlds != 1)} x {seeds:,} seed{'s' * (seeds != 1)}"
        return "\n".join([
            wrapped(f"{size}, by {label(self.metric.text)}. In each world, {scale}."),
            drawn(columns),
            *[f"... and {len(self.labels) - len(rows):,} more"] * (len(self.labels) > len(rows)),
            "",
            "iqm: the mean of the middle half of a row's runs. Its interval holds for these worlds, and no others.",
            "first row wins: how often a run of the first row beats one of this row, in a world picked at random.",
        ])  # fmt: skip

    def names(self, rows: Any) -> list[str]:
        return names_of(self.labels, rows)

    def _bounds(self, values: np.ndarray, worlds: Any, given: Mapping[str, Any] | None) -> pd.DataFrame:
        if given is None:
            finite = np.ma.masked_invalid(values)
            ends = np.array([finite.min(axis=(0, 2)).filled(0), finite.max(axis=(0, 2)).filled(0)])[
                :: self.metric.sign
            ].T
            return pd.DataFrame(ends, worlds, ["worst", "best"])
        if strange := [name for name in given if name not in worlds]:
            raise unknown("world", strange[0], worlds)
        for world in worlds:
            if world not in given:
                raise UsageError(f"bounds are missing for {world}; give them for every world, or for none")
            ends = np.asarray(given[world], float)
            if ends.shape != (2,) or not np.isfinite(ends).all() or self.metric.sign * (ends[1] - ends[0]) <= 0:
                way = "lower" if self.metric.sign > 0 else "higher"
                raise UsageError(f"bounds need (worst, best) for {world}, with the {way} {self.metric.text} first")
        return pd.DataFrame([given[world] for world in worlds], worlds, ["worst", "best"], float)


def _check_all_worlds(configs: pd.DataFrame, worlds: pd.Index) -> None:
    labels = configs.drop(columns="env")
    for _, rows in configs.groupby(list(labels), dropna=False, sort=False):
        if len(lacking := worlds.difference(rows["env"])):
            name = names_of(labels, rows.index[:1])[0]
            raise UsageError(f"{name} was not run in {lacking[0]}; to be compared, each must be run in every world")


def _part(column: str, value: Any) -> str:
    return value if column == "env" else "" if pd.isna(value) else f"{column.removeprefix('env.')}={label(value)}"
