"""Telling the user how a sweep is going."""

import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rljax.base.progress import Phase
from rljax.engine.execute.blocks import Block
from rljax.engine.plan.design import Design
from rljax.results.findings import label_runs
from rljax.run.budget import window_ends


class Report(NamedTuple):
    """What a callback gets, a few times a second."""

    fraction: float
    """How much of this process's share of the sweep is done."""
    steps_per_second: float
    runs: pd.DataFrame
    """The runs that have just moved on: their labels, `steps`, `episodes`, `recent_return` and `finished`."""
    curves: pd.DataFrame
    """Their new points, by run: the labels, the `curve`, its `x` in steps or episodes, and its `value`."""


class Monitor:
    """The progress of training, for the screen and for the user's callback."""

    def __init__(
        self, design: Design, blocks: list[Block], done: int, show: bool, callback: Callable[[Report], Any] | None
    ) -> None:
        self._design, self._callback = design, callback
        self._configs = pd.DataFrame(design.labels if callback else {})
        self._seen = weakref.WeakKeyDictionary({block: block.progress() for block in blocks})
        self._totals = weakref.WeakKeyDictionary[Block, Any]()
        self._told = weakref.WeakKeyDictionary[Block, dict[str, np.ndarray]]()
        self._all_runs = max(1, done + sum(len(block.rows) for block in blocks))
        self.phase = Phase("training", self._all_runs, show, done + sum(runs for runs, _ in self._seen.values()))
        self._steps = self._scored = 0
        self._began = time.monotonic()

    def saw(self, block: Block) -> None:
        (runs_before, steps_before), self._seen[block] = self._seen[block], block.progress()
        self.phase.advance(self._seen[block][0] - runs_before)
        self._steps += max(0, self._seen[block][1] - steps_before)
        rate = self._steps / (time.monotonic() - self._began)
        self.phase.doing = f"training at {rate:,.0f} steps/s"
        if self._callback:
            self._callback(
                Report(min(1.0, self.phase.done / self._all_runs), rate, self._table(block), self._new_points(block))
            )

    def scored(self, runs: int) -> None:
        self.phase.advance(0)
        self._scored += runs
        self.phase.doing = f"scoring ({self._scored:,} runs done)"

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

    def _new_points(self, block: Block) -> pd.DataFrame:
        (curves, complete), told = block.curves(), self._told.setdefault(block, {})
        options, points = self._design.options, block.workload.group.budget.points
        x, parts = window_ends(options.steps, options.episodes, points), []
        for name, curve in curves.items():
            is_new = (np.arange(points) >= np.reshape(told.get(name, 0), (-1, 1))) & (
                np.arange(points) < complete[:, None]
            )
            rows, windows = np.nonzero(is_new & ~np.isnan(curve))
            runs = label_runs(self._configs, self._design.seeds, block.workload.group.run_numbers(block.rows[rows]))
            parts.append(runs.assign(curve=name, x=x[windows], value=curve[rows, windows].astype(float)))
            told[name] = complete
        return pd.concat(parts)
