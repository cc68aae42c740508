"""One block of runs on its way from start to finish."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from rljax.budget import StepBudget
from rljax.engine.kernels import Arrays
from rljax.engine.workloads import Workload
from rljax.progress import Stopped

_CALL_SECONDS = 0.25  # short enough to show progress and to stop promptly
TICK = "tick"
SPARE = -1


class Piece(NamedTuple):
    """Arrays of some runs of one group: their outputs, or their state and `TICK` if they are unfinished."""

    group: int
    rows: np.ndarray
    arrays: Arrays

    def only(self, which: np.ndarray) -> "Piece":
        return Piece(self.group, self.rows[which], {name: array[which] for name, array in self.arrays.items()})


class Block:
    """`[tiles, width]` rows of a group. Spare places repeat a run of their tile, and are dropped at the end."""

    def __init__(self, workload: Workload, rows: np.ndarray, state: Arrays | None = None) -> None:
        self.workload = workload
        self._real = rows != SPARE
        self._rows = _filled(rows)
        self._state = state
        self._ticks: Any = np.zeros(len(rows), np.int32) if state is None else state.pop(TICK)[:, 0]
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
        state = self._state or workload.call("start", self._inputs)
        segments, began = workload.segments, time.perf_counter()
        self._state, self._ticks, more = workload.call("advance", self._inputs, state, self._ticks)
        if np.asarray(more).any():
            workload.segments = max(1, int(segments * min(30, _CALL_SECONDS / (time.perf_counter() - began))))
            return
        outputs = self._of_real_runs(workload.call("measure", self._inputs, self._state))
        with contextlib.suppress(Stopped):
            self.outputs = Piece(workload.group.number, self.rows, workload.finished(self.rows, outputs, scored))

    def totals(self) -> np.ndarray:
        """`[runs, 3]`: the sum of the returns, the episodes and the steps so far."""
        assert self._state is not None
        parts = self._of_real_runs({name: self._state[name] for name in ("totals.high", "totals.low")})
        return sum(part.sum(axis=1, dtype=np.float64)[:, :3] for part in parts.values())  # type: ignore[return-value]

    def progress(self) -> tuple[float, int]:
        """How many whole runs the work so far comes to, and how many steps."""
        group = self.workload.group
        if self.outputs is not None:
            return len(self.rows), int(self.outputs.arrays["column.steps"].sum(dtype=np.int64))
        if self._state is None:
            return 0, 0
        ticks = int(np.asarray(self._ticks, np.int64) @ self._real.sum(axis=1))
        steps = ticks * (group.agents[0].parallel_envs or 1)
        if isinstance(group.budget, StepBudget):
            return ticks / int(group.budget.edges[-1]), steps
        return float(
            np.minimum(np.asarray(self._state["episodes"])[self._real] / group.budget.episodes, 1).sum()
        ), steps

    def snapshot(self) -> Piece:
        """A copy of the state of an unfinished block."""
        assert self._state is not None
        ticks = np.broadcast_to(np.asarray(self._ticks)[:, None], self._real.shape)
        arrays = self._of_real_runs({**self._state, TICK: ticks})
        return Piece(self.workload.group.number, self.rows, jax.tree.map(np.array, arrays))

    def _of_real_runs(self, arrays: Arrays) -> Arrays:
        """It may share memory with `arrays`."""
        places = as_slice(np.flatnonzero(self._real))
        return {name: x.reshape(self._real.size, *x.shape[2:])[places] for name, x in jax.device_get(arrays).items()}


def as_slice(places: np.ndarray) -> np.ndarray | slice:
    """`places`, as a slice if they are consecutive, which spares NumPy a copy."""
    return slice(places[0], places[-1] + 1) if len(places) and (np.diff(places) == 1).all() else places


def fresh_blocks(workload: Workload, rows: np.ndarray) -> Iterator[Block]:
    """Blocks for runs that have not begun."""
    for places in _arranged([rows], *workload.shape):
        yield Block(workload, places)


def resumed_blocks(workload: Workload, saved: Piece) -> Iterator[Block]:
    """Blocks for runs from a checkpoint, whatever shape they had then. The runs of a tile must share a tick."""
    ticks = saved.arrays[TICK]
    for places in _arranged([np.flatnonzero(ticks == tick) for tick in np.unique(ticks)], *workload.shape):
        rows = np.where(places == SPARE, SPARE, saved.rows[places])
        yield Block(workload, rows, saved.only(_filled(places)).arrays)


def _arranged(batches: list[np.ndarray], tiles: int, width: int) -> np.ndarray:
    """`[blocks, tiles, width]`, in which each batch begins a new tile."""
    flat = np.concatenate([np.pad(batch, (0, -len(batch) % width), constant_values=SPARE) for batch in batches])
    return np.pad(flat, (0, -len(flat) % (tiles * width)), constant_values=SPARE).reshape(-1, tiles, width)


def _filled(places: np.ndarray) -> np.ndarray:
    firsts = np.where(places[:, :1] == SPARE, places[0, 0], places[:, :1])
    return np.where(places == SPARE, firsts, places)
