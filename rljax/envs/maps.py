"""Gridworlds from rows of text, arrays, map files and folders of them."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rljax.envs import map_text
from rljax.envs.grids import FLOOR, GOAL, START, WALL, Gridworld
from rljax.envs.legend import MOVING_AI, Legend, LegendLike
from rljax.errors import UsageError

MAX_FILE_BYTES = 2**26
_NOT_MAPS = re.compile(r"\..*|(readme|licen[cs]e).*|.*\.(md|png|gif|jpe?g|json|scen)", re.IGNORECASE)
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


def load_map(path: str | os.PathLike[str], **options: Any) -> Gridworld:
    """A gridworld from a UTF-8 file of characters, CSV, TSV or MovingAI's format. `options` go to `gridworld`."""
    path = Path(path)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB; use a smaller map")
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    return gridworld(text, **{"name": path.name, **options})


def load_maps(folder: str | os.PathLike[str], **options: Any) -> list[Gridworld]:
    """Every map in `folder`, by name. Hidden files, pictures, scenarios and notes are passed over."""
    paths = sorted(path for path in Path(folder).iterdir() if path.is_file() and not _NOT_MAPS.fullmatch(path.name))
    if not paths:
        raise UsageError(f"{folder} holds no map files")
    return [load_map(path, **options) for path in paths]


def read_cells(layout: Any, legend: LegendLike = None, start: Position = None, goal: Position = None) -> np.ndarray:
    """The `[height, width]` kinds of cell that a layout stands for."""
    symbols, lines, meanings = _symbols(layout, legend)
    distinct, places = np.unique(symbols, return_inverse=True)
    kinds = [meanings.kind(symbol) for symbol in distinct.tolist()]
    if None in kinds:
        strange = np.array([kind is None for kind in kinds])
        raise _unknown_symbol(symbols, strange[places], lines)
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


def _unknown_symbol(symbols: np.ndarray, strange: np.ndarray, lines: Sequence[int]) -> UsageError:
    row, column = np.argwhere(strange)[0]
    symbol = symbols[row, column].item()
    place = f"{symbol!r} at line {lines[row]}, column {column + 1}"
    if Legend("0=floor,1=wall", {}).kind(symbol) is not None:
        return UsageError(f"{place}: maps use 0 and 1 both ways round; say which with --legend 1=wall,0=floor")
    return UsageError(f"unknown symbol {place}; mend it, or give it a meaning, as in --legend {f'{symbol}=wall'!r}")


def _move(cells: np.ndarray, kind: int, position: Any, what: str) -> None:
    height, width = cells.shape
    if np.shape(position) != (2,) or position[0] not in range(height) or position[1] not in range(width):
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
