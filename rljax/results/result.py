"""What a sweep found."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rljax import stats
from rljax.errors import UsageError, unknown
from rljax.protocol import Agent
from rljax.results import folder as files
from rljax.results import summary, trained
from rljax.results.text import write_csv
from rljax.settings import checked, count

_COLUMNS = ("steps", "episodes", *summary.RETURNS[:2], *summary.ERRORS, "greedy_return", "diverged")
_ALWAYS_SHOWN = ("regret", "q_error", "greedy_return")
_MOST_ENVS_APART = 4


class Result:
    """Run `i` is row `i` of `runs` and of every curve. `record` has the specification, versions and timings."""

    def __init__(
        self,
        record: dict[str, Any],
        arrays: dict[str, np.ndarray],
        agents: Sequence[Agent] = (),
        full_specification: Callable[[], dict[str, Any]] | None = None,
    ) -> None:
        self._record, self._arrays, self._agents, self._full_specification = record, arrays, agents, full_specification
        self._specification = record["specification"]
        seeds = self._specification["seeds"]
        self.seeds: np.ndarray = np.arange(seeds) if isinstance(seeds, int) else np.array(seeds)
        self.columns = self._section("column.")
        self.curves = self._section("curve.")
        """`[runs, points]` arrays by name. NaN where a window has no finished episode."""

    def __repr__(self) -> str:
        return f"<Result of {len(self.columns['steps']):,} runs in {len(self.configs):,} configurations>"

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """What `sweep.json` holds. Describing thousands of worlds takes a while, so it waits until it is wanted."""
        return self._record | ({"specification": self._full_specification()} if self._full_specification else {})

    @functools.cached_property
    def configs(self) -> pd.DataFrame:
        """A row for each configuration: its environment, agent and varied settings."""
        return pd.DataFrame(self._specification["configurations"])

    @functools.cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run."""
        table = label_runs(self.configs, self.seeds, np.arange(len(self.columns["steps"])))
        shown = {name: self.columns.get(name, np.nan) for name in _COLUMNS if name in (*self.columns, *_ALWAYS_SHOWN)}
        return table.assign(**shown).astype({"steps": np.int64, "episodes": np.int64})

    @property
    def curve_unit(self) -> str:
        """What the curves go by: "steps" or "episodes"."""
        return "episodes" if self._specification["steps"] is None else "steps"

    @property
    def curve_x(self) -> np.ndarray:
        """The steps or episodes done at the end of each window of the curves."""
        budget, points = self._specification[self.curve_unit], self.curves["return"].shape[1]
        ends = np.arange(1, points + 1) * budget
        return ends // points if self.curve_unit == "steps" else -((points - 2 * ends) // (2 * points))

    @property
    def metric(self) -> str:
        """The column that ranks configurations by default."""
        return summary.default_metric(self.columns)

    @property
    def timings(self) -> dict[str, float]:
        """Seconds spent to "compile", to "solve" the MDPs, and to "run" and score; after a resume, since then."""
        return {name: self._record[f"{name}_seconds"] for name in ("compile", "solve", "run")}

    @property
    def has_many_envs(self) -> bool:
        """Whether plots and the printed table pool the environments: there are many, all with the same settings."""
        filled = self.configs.groupby("env", sort=False).count()
        return len(filled) > _MOST_ENVS_APART and bool((filled.nunique() == 1).all())

    def ranking(self, metric: str | None = None, *, pool_envs: bool = False) -> np.ndarray:
        """The positions of the rows of `samples`, best first."""
        metric = metric or self.metric
        return summary.ranking(summary.scores(self.columns, metric, self.samples(pool_envs).runs), metric)

    def samples(self, pool_envs: bool = False) -> summary.Samples:
        """The labels and the run numbers of each configuration, or of each pooled over the environments."""
        return summary.samples(self.configs, len(self.seeds), pool_envs)

    def summary(self, metric: str | None = None, *, pool_envs: bool = False, confidence: float = 0.95) -> pd.DataFrame:
        """A row for each configuration, best first, with intervals. `pool_envs` treats environments as samples."""
        return summary.summarise(self.samples(pool_envs), self.columns, metric or self.metric, confidence)

    def compare(
        self,
        first: Mapping[str, Any],
        second: Mapping[str, Any],
        metric: str | None = None,
        *,
        confidence: float = 0.95,
    ) -> stats.Interval:
        """The mean of first - second, paired by seed and environment. Each is given as {"agent": ..., setting: ...}."""
        sides = [self._matching(labels) for labels in (first, second)]
        worlds = [self.configs["env"][configs].tolist() for configs in sides]
        if worlds[0] != worlds[1] and max(map(len, worlds)) > 1:
            raise UsageError("the two sides were run on different environments; name one with 'env'")
        runs = [self.samples().runs[configs].ravel() for configs in sides]
        ours, theirs = (summary.scores(self.columns, metric or self.metric, numbers) for numbers in runs)
        return stats.paired_difference(ours, theirs, confidence)

    def agent(self, run: int, like: Agent | None = None) -> trained.TrainedAgent:
        """The trained agent of one run. After `load`, pass an agent with a class or network of your own as `like`."""
        config, seed = divmod(checked("the run", run, count(0, len(self.columns["steps"]) - 1)), len(self.seeds))
        if not self._specification["keep_agents"]:
            raise UsageError("this sweep did not keep its agents; run it with keep_agents=True")
        env, agent = self._specification["pairs"][config]
        number, members = next((n, members) for n, members in enumerate(self.record["groups"]) if config in members)
        row = members.index(config) * len(self.seeds) + seed
        stored = {name: array[row] for name, array in self._section(f"group{number}.agent.").items()}
        settings = trained.described_agent(
            self.record["specification"]["agents"][agent], self._agents[agent] if self._agents else like
        )
        return trained.rebuilt(settings, self.record["specification"]["envs"][env]["spec"], stored)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tables, the plot and the arrays to a folder that holds no other results."""
        folder = files.Folder(path)
        with folder.claimed(self.record["specification"]):
            self.write(folder)

    def write(self, folder: files.Folder) -> None:
        """`save`, to a folder that has been claimed."""
        from rljax.plots import curves  # matplotlib is slow to import

        writers = {
            files.ARRAYS: lambda path: np.savez(path, allow_pickle=False, **self._arrays),
            files.RUNS: lambda path: write_csv(self.runs, path),
            files.SUMMARY: lambda path: write_csv(self.summary(), path),
            files.CURVES: lambda path: curves(self, path),
        }
        folder.finish({**self.record, "arrays": sorted(self._arrays)}, writers)

    def _section(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): array for name, array in self._arrays.items() if name.startswith(prefix)}

    def _matching(self, labels: Mapping[str, Any]) -> np.ndarray:
        matches = np.ones(len(self.configs), bool)
        for name, value in labels.items():
            if name not in self.configs:
                raise unknown("label", name, self.configs.columns)
            matches &= (self.configs[name].isna() if value is None else self.configs[name] == value).to_numpy()
        if not matches.any() or self.configs["env"][matches].duplicated().any():
            raise UsageError(f"{dict(labels)} matches {matches.sum()} configurations; it must pick out one")
        return np.flatnonzero(matches)


def label_runs(configs: pd.DataFrame, seeds: np.ndarray, runs: np.ndarray) -> pd.DataFrame:
    """The environment, agent, seed and varied settings of some runs, indexed by run."""
    table = configs.iloc[runs // len(seeds)].set_axis(pd.Index(runs))
    table.insert(2, "seed", seeds[runs % len(seeds)].astype(np.int64))
    return table


def load(path: str | os.PathLike[str]) -> Result:
    """The result that a sweep or `Result.save` stored in a folder."""
    return Result(*files.Folder(path).read())
