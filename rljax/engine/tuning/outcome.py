"""What a race found."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from rljax import stats
from rljax.engine.plan.design import ENV_PREFIX
from rljax.engine.result import Result
from rljax.protocol import Agent
from rljax.results import folder as files
from rljax.results import summary, trained
from rljax.results.identity import seeds_of
from rljax.results.table import drawn, span, wrapped
from rljax.results.text import cell, label, write_csv
from rljax.settings import checked, code_fields, count

CONFIRMATION, PICTURE = "confirmation", "race.png"


class Tuning:
    """What `rljax.tune` gives. Only `score` and `confirmation` are free of the bias of having been picked."""

    def __init__(
        self, record: dict[str, Any], arrays: dict[str, np.ndarray], confirmation: Result, agent: Agent | None = None
    ) -> None:
        self.record, self._arrays, self._agent = record, arrays, agent
        self.confirmation = confirmation
        """The winner's sweep on fresh seeds."""
        self.metric: str = record["metric"]
        self.winner: int = record["winner"]
        """Its index in `configs`."""
        self._labels = pd.DataFrame(record["specification"]["configurations"])
        self._settings = [name for name in self._labels.columns[2:] if not name.startswith(ENV_PREFIX)]
        self._size, self._worlds, self._seeds = arrays["steps"].shape

    def __repr__(self) -> str:
        return f"<Tuning of {self._size:,} configurations, won by {self.best}>"

    @property
    def best(self) -> dict[str, Any]:
        """The winner's searched and varied settings."""
        labels = self.record["specification"]["configurations"]
        code = code_fields(self._agent) if self._agent else {}
        found = {
            name: getattr(self._agent, name) if name in code else labels[name][self.winner] for name in self._settings
        }
        has = self.confirmation.record["specification"]["agents"][0]["settings"]
        return {name: value for name, value in found.items() if value is not None or name in has}

    @property
    def agent(self) -> Agent:
        """The winner, untrained, with all its settings."""
        return self._agent or trained.described_agent(self.confirmation.record["specification"]["agents"][0], None)

    @property
    def score(self) -> stats.Interval:
        """The winner's mean metric on the fresh seeds, and over the worlds, with its 95% interval.

        A few seeds may all miss a rare failure. So each end allows for one more run, as far out as any finalist's.
        """
        result = self.confirmation
        fresh = summary.scores(result, result.parsed(self.metric), result.samples().runs).mean(axis=0)
        raced = self._arrays["final"].mean(axis=1)
        reached = (~np.isnan(raced)).sum(axis=1)
        finalists = raced[reached >= reached.max() / 2]
        seen = np.append(fresh, finalists[np.isfinite(finalists)])
        plain, (lower, upper) = stats.interval(fresh), (stats.interval([*fresh, x]) for x in (seen.min(), seen.max()))
        return plain._replace(low=np.minimum(plain.low, lower.low), high=np.maximum(plain.high, upper.high))

    @property
    def steps_used(self) -> int:
        """By the race and the confirmation together."""
        return int(self._arrays["steps"].sum() + self.confirmation.columns["steps"].sum(dtype=np.int64))

    @property
    def _sign(self) -> int:
        """1 if higher is better in the `standings`, as it always is of a merit."""
        return self.confirmation.parsed(self.metric).sign if self._worlds == 1 else 1

    @functools.cached_property
    def standings(self) -> pd.DataFrame:
        """Each configuration's mean at each stage that it reached. Of several worlds, it is their merit."""
        early, final = (self._sign * self._arrays[f"{name}_merit"] for name in ("early", "final"))
        stages = (
            {} if np.isnan(early).all() else {"a quarter of\nthe steps": early[:, ~np.isnan(early[0])].mean(axis=1)}
        )
        for seeds in np.setdiff1d((~np.isnan(final)).sum(axis=1), 0):
            stages[f"{seeds} seed" + "s" * int(seeds > 1)] = final[:, :seeds].mean(axis=1)
        return pd.DataFrame(stages)

    @functools.cached_property
    def configs(self) -> pd.DataFrame:
        """A row for each configuration, the furthest first. Its `status` is won, finished, stopped or failed."""
        final, failed = self._arrays["final"], self._arrays["diverged"].any(axis=(1, 2))
        seeds = (~np.isnan(final[:, 0])).sum(axis=1)
        status = np.select(
            [np.arange(self._size) == self.winner, failed, seeds == self._seeds],
            ["won", "failed", "finished"],
            "stopped",
        )
        last = self.standings.ffill(axis=1).iloc[:, -1]
        table = self._labels.loc[: self._size - 1, ["agent", *self._settings]].assign(
            status=status, seeds=seeds, steps=self._arrays["steps"].sum(axis=(1, 2)), mean=last
        )
        return table.iloc[np.lexsort((-self._sign * last, -seeds, status != "won"))].rename_axis("config")

    @functools.cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run of the race, with its last `value`. Its `status` is finished, stopped or failed."""
        where = config, world, seed = np.nonzero(self._arrays["steps"])
        final, early, steps, failed = (self._arrays[name][where] for name in ("final", "early", "steps", "diverged"))
        table = self._labels.iloc[world * self._size + config].reset_index(drop=True)
        table.insert(2, "seed", seeds_of(self.record["specification"])[seed])
        status = np.select([failed, np.isnan(final)], ["failed", "stopped"], "finished")
        return table.assign(steps=steps, status=status, value=np.where(np.isnan(final), early, final))

    def table(self, top: int = 10) -> str:
        """The race and its outcome, as the command prints them."""
        rows, result = self.configs.head(checked("top", top, count(1))), self.confirmation
        columns = {name: list(map(label, rows[name])) for name in ("agent", *self._settings, "status", "seeds")}
        heading = self.metric if self._worlds == 1 else "merit"
        grid = self._size * self._worlds * self._seeds * result.columns["steps"].mean()
        mean, low, high = self.score
        verdict = (
            f"Best: {self.name}. On {len(result.seeds):,} fresh seeds its {label(self.metric)} is {cell(float(mean))}"
            + f" (95% interval: {span(low, high)})" * bool(span(low, high))
            + f", averaged over {self._worlds:,} worlds" * (self._worlds > 1)
            + f". That took {self.steps_used:,} steps, {self.steps_used / grid:.0%} of the full grid's."
        )
        meaning = label(result.meaning(self.metric))
        title = f"{self._size:,} configurations, raced by {label(self.metric)}" + f": {meaning}" * bool(meaning)
        return "\n".join([
            wrapped(f"{title}."),
            "The furthest first. The race's own means flatter those that it picked.",
            *["merit: the worlds' mean, where 0 is the first round's median and 1 its best."] * (self._worlds > 1),
            drawn(columns | {label(heading): list(map(cell, rows["mean"]))}),
            *[f"... and {self._size - len(rows):,} more"] * (self._size > len(rows)),
            "",
            wrapped(verdict),
        ])  # fmt: skip

    @property
    def name(self) -> str:
        """The winner, in words."""
        winner = self._labels.iloc[self.winner]
        return ", ".join([label(winner["agent"]), *(f"{name}={label(winner[name]) or 'none'}" for name in self.best)])

    def write(self, folder: files.Folder) -> None:
        """To a folder that has been claimed."""
        from rljax.plots import race  # matplotlib is slow to import

        writers = files.arrays_writer(self._arrays) | {
            files.RUNS: lambda path: write_csv(self.runs, path),
            files.SUMMARY: lambda path: write_csv(self.configs, path),
            PICTURE: lambda path: race(self, path),
        }
        self.record = folder.finish(self.record | {"arrays": sorted(self._arrays)}, writers)
