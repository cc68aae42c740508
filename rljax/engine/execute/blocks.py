"""One block of runs on its way from start to finish."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from rljax.base.progress import Stopped
from rljax.base.trees import Arrays, section
from rljax.engine.execute.workloads import Workload
from rljax.engine.storage.pieces import SPARE, Piece, as_slice, cut, pasted
from rljax.run.budget import StepBudget
from rljax.run.curves import Totals

_CALL_SECONDS = 0.25  # short enough to show progress and to stop promptly


Loader = Callable[[Workload, np.ndarray], Iterator[Piece]]
"""Gives the saved state of some rows."""


class Block:
    """`[tiles, width]` rows of a group. Spare places repeat a run of their tile, and are dropped at the end."""

    def __init__(self, workload: Workload, rows: np.ndarray, ticks: np.ndarray, load: Loader | None = None) -> None:
        self.workload = workload
        self._real = rows != SPARE
        self._rows = _filled(rows)
        self._ticks: Any = ticks
        self._load = load
        self._state: Arrays | None = None
        self._inputs: Any = None
        self.outputs: Piece | None = None

    @property
    def rows(self) -> np.ndarray:
        return self._rows[self._real]

    @property
    def begun(self) -> bool:
        return self._state is not None

    def advance(self, scored: Callable[[int], None]) -> None:
        """Train for a moment. Sets `outputs` when the block is finished, unless `scored` stops its scoring."""
        workload = self.workload
        self._inputs = self._inputs or workload.inputs(self._rows)
        state = self._state or self._first_state()
        segments, began = workload.segments, time.perf_counter()
        self._state, self._ticks, more = workload.call("advance", self._inputs, state, self._ticks)
        if np.asarray(more).any():
            workload.segments = max(1, int(segments * min(30, _CALL_SECONDS / (time.perf_counter() - began))))
            return
        kept = {f"state.{name}": array for name, array in self._state.items() if workload.keeps_state}
        outputs = self._of_real_runs(workload.call("measure", self._inputs, self._state) | kept)
        with contextlib.suppress(Stopped):
            self.outputs = Piece(workload.group.number, self.rows, workload.finished(self.rows, outputs, scored))

    def totals(self) -> np.ndarray:
        """`[runs, 3]`: the sum of the returns, the episodes and the steps so far."""
        assert self._state is not None
        parts = self._of_real_runs({name: self._state[name] for name in ("totals.high", "totals.low")})
        return sum(part.sum(axis=1, dtype=np.float64)[:, :3] for part in parts.values())  # type: ignore[return-value]

    def curves(self) -> tuple[Arrays, np.ndarray]:
        """The `[runs, points]` curves so far, and how many of each run's windows are complete."""
        assert self._state is not None
        layout, budget = self.workload.layout, self.workload.group.budget
        if self.outputs is not None:
            return section(self.outputs.arrays, "curve."), np.full(len(self.rows), budget.points)
        wanted = [name for name in self._state if name.startswith(("totals.", "probes.")) or name == "episodes"]
        state = self._of_real_runs({name: self._state[name] for name in wanted if name != "probes.greedy"})
        names = layout.stages.sum_names(jax.tree.unflatten(layout.structure, layout.leaves), layout.budget)
        curves = jax.device_get(_curves_of(Totals(state["totals.high"], state["totals.low"], names)))
        if isinstance(budget, StepBudget):
            ticks = np.broadcast_to(np.asarray(self._ticks)[:, None], self._real.shape)[self._real]
            complete = np.searchsorted(budget.edges, ticks, "right")
        else:
            complete = np.asarray(budget.window(state["episodes"]))
        known = section(self.workload.output_shapes, "curve.")
        return {name: curve for name, curve in curves.items() if name in known} | section(state, "probes."), complete

    def progress(self) -> tuple[float, int]:
        """How many whole runs the work so far comes to, and how many steps."""
        group = self.workload.group
        if self.outputs is not None:
            return len(self.rows), int(self.outputs.arrays["column.steps"].sum(dtype=np.int64))
        ticks = int(np.asarray(self._ticks, np.int64) @ self._real.sum(axis=1))
        steps = ticks * (group.agents[0].parallel_envs or 1)
        if isinstance(group.budget, StepBudget):
            return ticks / int(group.budget.edges[-1]), steps
        if self._state is None:
            return 0, steps
        return float(
            np.minimum(np.asarray(self._state["episodes"])[self._real] / group.budget.episodes, 1).sum()
        ), steps

    def snapshot(self, limit: int) -> Iterator[Piece]:
        """The state of an unfinished block, in pieces of about `limit` bytes. It must not advance meanwhile."""
        assert self._state is not None
        ticks = np.broadcast_to(np.array(self._ticks)[:, None], self._real.shape)
        return cut(self.workload.group.number, np.where(self._real, self._rows, SPARE), ticks, self._state, limit)

    def _first_state(self) -> Arrays:
        """A saved state is read only now, so that the runs that wait take no memory."""
        state = self.workload.call("start", self._inputs)
        if self._load is None:
            return state
        return pasted(state, self._rows, self._load(self.workload, self.rows))

    def _of_real_runs(self, arrays: Arrays) -> Arrays:
        """It may share memory with `arrays`."""
        places = as_slice(np.flatnonzero(self._real))
        return {name: x.reshape(self._real.size, *x.shape[2:])[places] for name, x in jax.device_get(arrays).items()}


_curves_of = jax.jit(jax.vmap(lambda totals: totals.metrics().curves))


def fresh_blocks(workload: Workload, rows: np.ndarray) -> Iterator[Block]:
    """Blocks for runs that have not begun."""
    for places in _arranged([rows], *workload.shape):
        yield Block(workload, places, np.zeros(len(places), np.int32))


def resumed_blocks(workload: Workload, rows: np.ndarray, ticks: np.ndarray, load: Loader) -> Iterator[Block]:
    """Blocks for runs from a checkpoint, whatever shape they had then. The runs of a tile must share a tick."""
    if len(rows):
        for places in _arranged([rows[ticks[rows] == tick] for tick in np.unique(ticks[rows])], *workload.shape):
            yield Block(workload, places, ticks[_filled(places)[:, 0]], load)


def _arranged(batches: list[np.ndarray], tiles: int, width: int) -> np.ndarray:
    """`[blocks, tiles, width]`, in which each batch begins a new tile."""
    flat = np.concatenate([np.pad(batch, (0, -len(batch) % width), constant_values=SPARE) for batch in batches])
    return np.pad(flat, (0, -len(flat) % (tiles * width)), constant_values=SPARE).reshape(-1, tiles, width)


def _filled(places: np.ndarray) -> np.ndarray:
    firsts = np.where(places[:, :1] == SPARE, places[0, 0], places[:, :1])
    return np.where(places == SPARE, firsts, places)
