"""Ranking configurations. A run that diverged, or has no value, counts as the worst possible and is never dropped."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from rljax import stats
from rljax.errors import UsageError, unknown

RETURNS = ("mean_return", "final_return", "greedy_return")
ERRORS = ("regret", "q_error", "value_error")
_FROM_EPISODES = RETURNS[:2]


class Samples(NamedTuple):
    """Rows of labels, and for each the `[rows, samples]` numbers of its runs, paired along the second axis."""

    labels: pd.DataFrame
    runs: np.ndarray


def samples(configs: pd.DataFrame, seeds: int, pool_envs: bool) -> Samples:
    """A row for each configuration or, with `pool_envs`, for each agent and choice of settings."""
    runs = np.arange(len(configs) * seeds).reshape(-1, seeds)
    if not pool_envs:
        return Samples(configs, runs)
    labels = configs.drop(columns="env")
    pools = labels.groupby(list(labels.columns), dropna=False, sort=False).ngroup().to_numpy()
    if np.ptp(np.bincount(pools)) > 0:
        raise UsageError("these environments have different settings, so they cannot be pooled; leave out pool_envs")
    members = np.argsort(pools, kind="stable").reshape(pools.max() + 1, -1)
    return Samples(labels.iloc[members[:, 0]].reset_index(drop=True), runs[members].reshape(len(members), -1))


def default_metric(columns: Mapping[str, np.ndarray]) -> str:
    """The error of a prediction, or the return of the final policy, if all runs have it; else that late in training."""
    for name in ("value_error", "greedy_return"):
        if name in columns and (~np.isnan(columns[name]) | columns["diverged"]).all():
            return name
    return "final_return"


def scores(columns: Mapping[str, np.ndarray], metric: str, runs: np.ndarray) -> np.ndarray:
    """The metric of `runs`, with the worst infinity for a failure. A row to which it does not apply is NaN."""
    if metric not in columns or metric not in RETURNS + ERRORS:
        raise unknown("metric", metric, [name for name in RETURNS + ERRORS if name in columns])
    values, diverged = columns[metric][runs].astype(float), columns["diverged"][runs]
    applies = (~np.isnan(values) | diverged).any(axis=-1, keepdims=True) | (metric in _FROM_EPISODES)
    return np.where((np.isnan(values) | diverged) & applies, np.inf if metric in ERRORS else -np.inf, values)


def ranking(values: np.ndarray, metric: str) -> np.ndarray:
    """The rows of `scores`, best mean first. Among those that failures make infinite, the fewest failures first."""
    losses = values if metric in ERRORS else -values
    return np.lexsort((np.nan_to_num(losses, posinf=0).sum(axis=1), np.isinf(losses).sum(axis=1), losses.mean(axis=1)))


def summarise(found: Samples, columns: Mapping[str, np.ndarray], metric: str, confidence: float) -> pd.DataFrame:
    """A row for each row of `found`, best first."""
    values, runs = scores(columns, metric, found.runs), found.runs
    table = found.labels.assign(runs=runs.shape[1], metric=metric)
    for statistic in ("mean", "median", "iqm"):
        table[[statistic, f"{statistic}_low", f"{statistic}_high"]] = np.transpose(
            stats.interval(values, statistic, confidence)
        )
    sign = -1 if metric in ERRORS else 1
    order = ranking(values, metric)
    tied = np.zeros(len(table), bool)
    ranked = order[~np.isnan(values[order, 0])]
    worlds = table["env"].to_numpy()[ranked] if "env" in table else np.zeros(len(ranked))
    for positions in pd.Series(ranked).groupby(worlds).indices.values():
        tied[ranked[positions]] = stats.tied_with_best(sign * values[ranked[positions]], 0, confidence)
    table["tied_with_best"] = tied
    table["diverged"] = columns["diverged"][runs].sum(axis=1)
    table["no_episode"] = np.isnan(columns["mean_return" if metric == "mean_return" else "final_return"][runs]).sum(
        axis=1
    )
    if "regret" in columns:
        regret = scores(columns, "regret", runs)
        table["optimal"] = np.where(np.isnan(regret), np.nan, regret == 0).mean(axis=1)
    for name in RETURNS + ERRORS:
        if name in columns:
            table[name] = scores(columns, name, runs).mean(axis=1)
    return table.iloc[order].rename_axis("config")
