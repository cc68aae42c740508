"""Gridworlds from rows of text and from arrays."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rljax.base.errors import UsageError
from rljax.envs.finite.table_text import HEADER
from rljax.envs.grids import map_text
from rljax.envs.grids.legend import KINDS, MOVING_AI, Legend, LegendLike
from rljax.envs.grids.world import FLOOR, GOAL, START, WALL, Gridworld

_MOST_NAMED = 12  # unknown symbols
Position = tuple[int, int] | None


def gridworld(
    layout: Any,
    legend: LegendLike = None,
    start: Position = None,
    goal: Position = None,
    name: str = "grid",
    **settings: Any,
) -> Gridworld:
    """A gridworld from text, a list of rows, or a 2-D array whose values `legend` explains.

    `start` and `goal` are (row, column) from 0, and take the place of any on the map.
    """
    try:
        cells = read_cells(layout, legend, start, goal)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    world = Gridworld.from_cells(cells, name=name, **settings)
    if "wind" not in settings and not _goal_is_reachable(cells):
        reason = "" if (cells == GOAL).any() else ": the map has none; mark one with G, or give --goal ROW,COL"
        warnings.warn(f"{name}: no goal can be reached from the start{reason}", stacklevel=2)
    return world


def read_cells(layout: Any, legend: LegendLike = None, start: Position = None, goal: Position = None) -> np.ndarray:
    """The `[height, width]` kinds of cell that a layout stands for."""
    symbols, lines, meanings = _symbols(layout, legend)
    distinct, places = np.unique(symbols, return_inverse=True)
    kinds = [meanings.kind(symbol) for symbol in distinct.tolist()]
    if None in kinds:
        strange = np.array([kind is None for kind in kinds])
        raise _unknown_symbols(symbols, strange[places], lines)
    cells = np.array(kinds, np.int8)[places]
    for kind, position, what in ((START, start, "start"), (GOAL, goal, "goal")):
        if position is not None:
            _move(cells, kind, position, what)
    if not (cells == GOAL).any() and {"F", "f"} & set(distinct.tolist()) and not meanings.names("F"):
        raise UsageError("it has an F but no goal; if F means finish give --legend F=goal, or else --legend F=floor")
    return cells


def _symbols(layout: Any, legend: LegendLike) -> tuple[np.ndarray, Sequence[int], Legend]:
    """The symbols, the line on which each row stands, and the legend to read them by."""
    meanings = Legend(legend)
    if isinstance(layout, str) or all(isinstance(row, str) for row in layout):
        lines = re.split(r"\r\n|\r|\n", (layout if isinstance(layout, str) else "\n".join(layout)).lstrip("\ufeff"))
        if map_text.is_moving_ai(lines):
            rows, meanings = map_text.moving_ai_rows(lines), Legend(legend, MOVING_AI)
        else:
            rows = map_text.plain_rows(lines, meanings)
        return map_text.symbols(rows), [row.line for row in rows], meanings
    if len({np.shape(row) for row in layout}) > 1 or np.ndim(layout) != 2 or np.size(layout) == 0:
        raise UsageError("a map must be a 2-D array, with no ragged rows")
    map_text.check_size(*np.shape(layout))
    symbols = np.asarray(layout)
    return symbols.astype(str) if symbols.dtype.kind in "OS" else symbols, range(1, len(symbols) + 1), meanings


def _unknown_symbols(symbols: np.ndarray, strange: np.ndarray, lines: Sequence[int]) -> UsageError:
    firsts = np.flatnonzero(strange)[np.sort(np.unique(symbols[strange], return_index=True)[1])]
    rows, columns = np.divmod(firsts[:_MOST_NAMED], symbols.shape[1])
    named = symbols[rows, columns].tolist()
    places = "; ".join(
        f"{symbol!r} at line {lines[row]}, column {column + 1}"
        for symbol, row, column in zip(named, rows, columns, strict=True)
    )
    places += f"; and {len(firsts) - len(named):,} more" * (len(firsts) > len(named))
    if all(Legend("0=floor,1=wall", {}).kind(symbol) is not None for symbol in named):
        return UsageError(f"{places}: maps use 0 and 1 both ways round; say which with --legend 1=wall,0=floor")
    legend = ",".join(f"{symbol}=KIND" for symbol in named)
    mend = f"mend or explain each, with --legend {legend!r}, where KIND is one of {', '.join(KINDS)}"
    if symbols.shape[1] >= len(HEADER.split(",")) and any(len(str(symbol)) > 1 for symbol in named):
        mend += f"; or, if it is a transition table, give it the header {HEADER}"
    return UsageError(f"unknown symbol{'s' * (len(named) > 1)} {places}: {mend}")


def _move(cells: np.ndarray, kind: int, position: Any, what: str) -> None:
    height, width = cells.shape
    if np.shape(position) != (2,):
        raise UsageError(f"cannot read --{what} {position!r}; write it as ROW,COL, such as 0,3")
    if position[0] not in range(height) or position[1] not in range(width):
        raise UsageError(f"the {what} {position} is off the map; rows are 0 to {height - 1}, columns 0 to {width - 1}")
    row, column = map(int, position)
    if cells[row, column] == WALL:
        raise UsageError(f"the {what} ({row}, {column}) is a wall; choose an open cell")
    cells[cells == kind] = FLOOR
    cells[row, column] = kind


def _goal_is_reachable(cells: np.ndarray) -> bool:
    from scipy import ndimage  # slow to import, and the built-in grids do without

    regions, _ = ndimage.label((cells == FLOOR) | (cells == START) | (cells == GOAL))
    return not set(regions[cells == START]).isdisjoint(regions[cells == GOAL])
