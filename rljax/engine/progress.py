"""Telling the user how a sweep is going."""

import time
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from rljax.engine.blocks import Block
from rljax.engine.design import Design
from rljax.results.result import label_runs

_LOG_SECONDS = 60


class Report(NamedTuple):
    """What a callback gets, a few times a second."""

    fraction: float
    """How much of this process's share of the sweep is done."""
    steps_per_second: float
    runs: pd.DataFrame
    """The runs that have just moved on: their labels, `steps`, `episodes`, `recent_return` and `finished`."""


class Monitor:
    """A bar on a terminal or in a notebook, a line a minute in a log, and calls to the user's callback."""

    def __init__(
        self, design: Design, blocks: list[Block], done: int, show: bool, callback: Callable[[Report], Any] | None
    ) -> None:
        self._design, self._show, self._callback = design, show, callback
        self._configs = pd.DataFrame(design.labels if callback else {})
        self._seen = weakref.WeakKeyDictionary({block: block.progress() for block in blocks})
        self._totals = weakref.WeakKeyDictionary[Block, Any]()
        self._all_runs = max(1, done + sum(len(block.rows) for block in blocks))
        self._runs = self._runs_before = done + sum(runs for runs, _ in self._seen.values())
        self._steps = 0
        self._began = self._logged = time.monotonic()
        console = Console(stderr=True)
        self._live = console.is_terminal or console.is_jupyter
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
        self._bar = Progress(*columns, console=console, transient=True, refresh_per_second=4)
        self._task = self._bar.add_task("", total=self._all_runs, completed=int(self._runs))

    def __enter__(self) -> Self:
        if self._show and self._live:
            self._bar.start()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._show and self._live:
            self._bar.stop()

    def saw(self, block: Block) -> None:
        (runs_before, steps_before), self._seen[block] = self._seen[block], block.progress()
        self._runs += self._seen[block][0] - runs_before
        self._steps += max(0, self._seen[block][1] - steps_before)
        now = time.monotonic()
        fraction, rate = min(1.0, self._runs / self._all_runs), self._steps / (now - self._began)
        self._bar.update(self._task, completed=self._runs, description=f"{rate:,.0f} steps/s")
        if self._show and not self._live and now - self._logged > _LOG_SECONDS and self._runs > self._runs_before:
            self._logged = now
            left = (now - self._began) * (self._all_runs - self._runs) / (self._runs - self._runs_before)
            self._bar.console.print(f"{fraction:.0%} done, {rate:,.0f} steps/s, {left / 60:,.1f} minutes left")
        if self._callback:
            self._callback(Report(fraction, rate, self._table(block)))

    def _table(self, block: Block) -> pd.DataFrame:
        totals = block.totals()
        (returns, episodes, _), self._totals[block] = (totals - self._totals.get(block, 0)).T, totals
        runs = label_runs(self._configs, self._design.seeds, block.workload.group.run_numbers(block.rows))
        return runs.assign(
            steps=totals[:, 2].astype(np.int64),
            episodes=totals[:, 1].astype(np.int64),
            recent_return=returns / np.where(episodes > 0, episodes, np.nan),
            finished=block.outputs is not None,
        )
