"""Which runs make up each row of a summary, and which of their results are independent of each other."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rljax import stats
from rljax.base.errors import UsageError, unknown


class Samples(NamedTuple):
    """Rows of labels, and for each the `[rows, samples]` numbers of its runs, paired along the second axis."""

    labels: pd.DataFrame
    runs: np.ndarray
    worlds: int = 1
    """The samples are these, each with all seeds."""
    shared_noise: bool = False
    """Whether seed k drew the same random numbers in each world, as in stored formats 1 and 2."""

    def units(self, values: np.ndarray, statistic: str = "mean") -> np.ndarray:
        """`[..., samples]` values as independent ones: those of the seeds, or a statistic of them in each world."""
        if self.worlds == 1:
            return values
        by_world = stats.estimate(values.reshape(*values.shape[:-1], self.worlds, -1), statistic)
        return stats.estimate(by_world, statistic)[..., None] if self.shared_noise else by_world


def pooled(configs: pd.DataFrame, runs: np.ndarray, shared_noise: bool) -> Samples:
    """A row for each agent and choice of settings, over all the worlds."""
    labels = configs.drop(columns="env")
    pools = labels.groupby(list(labels.columns), dropna=False, sort=False).ngroup().to_numpy()
    if (np.bincount(pools) != configs["env"].nunique()).any():
        raise UsageError("these environments have different settings, so they cannot be pooled; leave out pool_envs")
    members = np.argsort(pools, kind="stable").reshape(pools.max() + 1, -1)
    labels = labels.iloc[members[:, 0]].reset_index(drop=True)
    return Samples(labels, runs[members].reshape(len(members), -1), members.shape[1], shared_noise)


def matching(configs: pd.DataFrame, labels: Mapping[str, Any]) -> np.ndarray:
    """The row that has these labels; or one in each world, where there are several."""
    matches = np.ones(len(configs), bool)
    for name, value in labels.items():
        if name not in configs:
            raise unknown("label", name, configs.columns)
        matches &= (configs[name].isna() if value is None else configs[name] == value).to_numpy()
    if not 0 < matches.sum() == (configs["env"][matches].nunique() if "env" in configs else 1):
        raise UsageError(f"{dict(labels)} matches {matches.sum()} configurations; it must pick out one")
    return np.flatnonzero(matches)
