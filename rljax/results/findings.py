"""What a sweep found, as tables and statistics."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from rljax import stats
from rljax.base.errors import UsageError
from rljax.base.trees import section
from rljax.compiler.keys import run_key
from rljax.protocol import Agent
from rljax.results import folder as files
from rljax.results import summary, trained, windows
from rljax.results.comparison import Comparison
from rljax.results.identity import seeds_of
from rljax.results.metrics import COLUMNS, SCORES, Metric
from rljax.results.sameness import as_trained
from rljax.results.samples import Samples, matching, pooled
from rljax.results.table import ranked_table
from rljax.run.budget import window_ends
from rljax.settings import checked, count

_ALWAYS_SHOWN = ("regret", "q_error", "greedy_return")
MOST_ENVS_APART = 4


class Findings:
    """Run `i` is row `i` of `runs` and of every curve. `record` has the specification, versions and timings."""

    def __init__(
        self,
        record: dict[str, Any],
        arrays: dict[str, np.ndarray],
        agents: Sequence[Agent] = (),
        full_specification: Callable[[], dict[str, Any]] | None = None,
    ) -> None:
        self.outline = record
        """`record`, which may lack the descriptions of the agents and the worlds."""
        self.stored_arrays, self._agents, self._full_specification = arrays, agents, full_specification
        self._specification = record["specification"]
        self.seeds = seeds_of(self._specification)
        self.columns = section(self.stored_arrays, "column.")
        self.curves = section(self.stored_arrays, "curve.")
        """`[runs, points]` arrays by name. NaN where a window has no finished episode."""
        self.tallies = section(self.stored_arrays, "tally.")
        """What the score is made from, beside the curves. Formats 1 and 2 have none."""
        self.moves = section(self.stored_arrays, "moves.")
        """Of the first few grids, whose maps do not show their wind."""
        self._areas: dict[str, np.ndarray] = {}
        self.chosen_metric: str | None = record.get("metric")

    def __repr__(self) -> str:
        return f"<Result of {len(self.columns['steps']):,} runs in {len(self.configs):,} configurations>"

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """What `sweep.json` holds. Describing thousands of worlds takes a while, so it waits until it is wanted."""
        if self._full_specification is None:
            return self.outline
        return self.outline | {"specification": as_trained(self._specification, self._full_specification())}

    @functools.cached_property
    def configs(self) -> pd.DataFrame:
        """A row for each configuration: its environment, agent and varied settings."""
        return pd.DataFrame(self._specification["configurations"])

    @functools.cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run."""
        table = label_runs(self.configs, self.seeds, np.arange(len(self.columns["steps"])))
        columns = dict.fromkeys(_ALWAYS_SHOWN, np.nan) | self.columns
        if self.tallies:
            columns["score"] = windows.value_in(self, "score", windows.tenths(self)[-1]).astype(np.float32)
        shown = {name: columns[name] for name in COLUMNS if name in columns}
        return table.assign(**shown | section(self.stored_arrays, "added.")).astype(
            {"steps": np.int64, "episodes": np.int64}
        )

    @property
    def curve_unit(self) -> str:
        """What the curves go by: "steps" or "episodes"."""
        return "episodes" if self._specification["steps"] is None else "steps"

    @property
    def curve_x(self) -> np.ndarray:
        """The steps or episodes done at the end of each window of the curves."""
        return window_ends(
            self._specification["steps"], self._specification.get("episodes"), self.curves["return"].shape[1]
        )

    @property
    def metric(self) -> str:
        """What ranks configurations by default."""
        return self.chosen_metric or summary.default_metric(self)

    @property
    def timings(self) -> dict[str, float]:
        """Seconds spent to "compile", to "solve" the MDPs, and to "run" and score; after a resume, since then."""
        return {name: self.outline[f"{name}_seconds"] for name in ("compile", "solve", "run")}

    @functools.cached_property
    def has_many_envs(self) -> bool:
        """Whether plots and the printed table pool the environments: there are many, all with the same settings."""
        filled = self.configs.groupby("env", sort=False).count()
        return len(filled) > MOST_ENVS_APART and bool((filled.nunique() == 1).all())

    @functools.cached_property
    def score_kinds(self) -> np.ndarray:
        """For each configuration. Likewise the next two."""
        return windows.score_kinds(self) if self.tallies else np.full(len(self.configs), windows.BY_EPISODE)

    @functools.cached_property
    def discounts(self) -> np.ndarray:
        described = (agent["settings"]["discount"] for agent in self._specification.get("agents", ()))
        return self._by_config([agent.discount for agent in self._agents] or list(described))

    @functools.cached_property
    def parallel_envs(self) -> np.ndarray:
        return self._by_config(self.outline.get("parallel_envs"))

    @property
    def rankable(self) -> list[str]:
        """The numeric columns of `runs` that this sweep has, with any that were added."""
        numeric = (name for name, dtype in self.runs.dtypes.items() if pd.api.types.is_numeric_dtype(dtype))
        return [n for n in numeric if n in self.columns or n not in _ALWAYS_SHOWN or self.runs[n].notna().any()]

    def parsed(self, metric: str) -> Metric:
        if metric in self.runs and metric not in (*self.rankable, *_ALWAYS_SHOWN):
            raise UsageError(f"the column {metric!r} does not hold numbers, so it cannot rank; choose another metric")
        return Metric.parse(metric, self.rankable, [*self.curves, *(["score"] if self.tallies else [])])

    def meaning(self, metric: str | None = None, configs: Any = slice(None)) -> str:
        """A metric in plain words, for all configurations or some."""
        return self.parsed(metric or self.metric).meaning(self.score_name(configs))

    def score_name(self, configs: Any = slice(None)) -> str:
        return " or ".join(SCORES[kind] for kind in np.unique(self.score_kinds[configs]))

    def area(self, curve: str) -> np.ndarray:
        """Each run's area under a curve, as its mean height."""
        if curve not in self._areas:
            self._areas[curve] = windows.area(self, curve)
        return self._areas[curve]

    def samples(self, pool_envs: bool = False) -> Samples:
        """The labels and the run numbers of each configuration, or of each pooled over the environments."""
        runs = np.arange(len(self.columns["steps"])).reshape(len(self.configs), -1)
        return pooled(self.configs, runs, files.is_older(self.outline)) if pool_envs else Samples(self.configs, runs)

    def summary(self, metric: str | None = None, *, pool_envs: bool = False, confidence: float = 0.95) -> pd.DataFrame:
        """A row for each configuration, best first, with intervals. `pool_envs` treats environments as the samples.

        `metric` is a numeric column of `runs`, a curve or "area:CURVE", with "min:" or "max:" in front if need be.
        """
        confidence = checked("confidence", confidence, stats.confidence_level)
        return summary.Ranking(self, self.samples(pool_envs), metric, confidence).table()

    def table(self, metric: str | None = None, top: int = 20, *, pool_envs: bool | None = None) -> str:
        """The first rows of the summary as the command prints them, with what is ranked in plain words."""
        return ranked_table(
            self, metric, checked("top", top, count(1)), self.has_many_envs if pool_envs is None else pool_envs
        )

    def compare(
        self,
        first: Mapping[str, Any],
        second: Mapping[str, Any],
        metric: str | None = None,
        *,
        confidence: float = 0.95,
    ) -> stats.Interval:
        """The mean of first - second, paired by seed and environment. Each is given as {"agent": ..., setting: ...}."""
        sides = [matching(self.configs, labels) for labels in (first, second)]
        worlds = [self.configs["env"][configs].tolist() for configs in sides]
        if worlds[0] != worlds[1] and max(map(len, worlds)) > 1:
            raise UsageError("the two sides were run on different environments; name one with 'env'")
        runs, parsed = self.samples().runs[np.array(sides)].reshape(2, -1), self.parsed(metric or self.metric)
        found = Samples(self.configs, runs, len(worlds[0]), files.is_older(self.outline))
        values = summary.scores(self, parsed, runs)
        for labels, side in zip((first, second), values, strict=True):
            if np.isnan(side).all():
                raise UsageError(f"no run of {dict(labels)} has a value of {parsed.text}; choose another metric")
        return stats.interval(found.units(stats.differences(*values)), "mean", confidence)

    def across_worlds(self, metric: str | None = None, bounds: Mapping[str, Any] | None = None) -> Comparison:
        """The configurations compared by normalised scores. `bounds` has the (worst, best) of each world, by name."""
        return Comparison(self, metric, bounds)

    def key(self, run: int) -> jax.Array:
        """The key with which `rljax.train` repeats a run."""
        config, seed = self._place(run)
        if files.is_older(self.outline):
            raise UsageError("this sweep was begun by an older release; CHANGELOG.md says how to repeat its runs")
        return run_key(self.seeds[seed], self.outline["twins"][self._specification["pairs"][config][0]])

    def agent(self, run: int, like: Agent | None = None) -> trained.TrainedAgent:
        """The trained agent of one run. After `load`, pass an agent with a class or network of your own as `like`."""
        config, seed = self._place(run)
        if not self._specification["keep_agents"]:
            raise UsageError("this sweep did not keep its agents; run it with keep_agents=True")
        env, agent = self._specification["pairs"][config]
        number, members = next((n, members) for n, members in enumerate(self.record["groups"]) if config in members)
        row = members.index(config) * len(self.seeds) + seed
        stored = {name: array[row] for name, array in section(self.stored_arrays, f"group{number}.agent.").items()}
        settings = trained.described_agent(
            self.record["specification"]["agents"][agent], self._agents[agent] if self._agents else like
        )
        return trained.rebuilt(settings, self.record["specification"]["envs"][env]["spec"], stored)

    def arrays(self) -> dict[str, np.ndarray]:
        """What `arrays.npz` holds, with the columns that were added to `runs`."""
        added = self.runs.drop(columns=[*self.configs, "seed", *COLUMNS], errors="ignore")
        columns = {f"added.{name}": added[name].reindex(range(len(self.columns["steps"]))).to_numpy() for name in added}
        return self.stored_arrays | {
            name: each.astype(str) if each.dtype == object else each for name, each in columns.items()
        }

    def _place(self, run: int) -> tuple[int, int]:
        """A run's configuration, and the position of its seed."""
        return divmod(checked("the run", run, count(0, len(self.columns["steps"]) - 1)), len(self.seeds))

    def _by_config(self, by_agent: Sequence[Any] | None) -> np.ndarray:
        if not by_agent:
            return np.ones(len(self.configs), int)
        return np.array(by_agent)[np.array(self._specification["pairs"])[:, 1]]


def label_runs(configs: pd.DataFrame, seeds: np.ndarray, runs: np.ndarray) -> pd.DataFrame:
    """The environment, agent, seed and varied settings of some runs, indexed by run."""
    table = configs.iloc[runs // len(seeds)].set_axis(pd.Index(runs))
    table.insert(2, "seed", seeds[runs % len(seeds)].astype(np.int64))
    return table
