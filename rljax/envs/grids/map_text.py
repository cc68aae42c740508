"""Finding the grid of symbols in a map's text, as people save it."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rljax.base.errors import UsageError
from rljax.envs.grids.legend import Legend
from rljax.envs.grids.world import FLOOR, START

MAX_CELLS = 2**21
_LONGEST_SYMBOL = 32
_SIZE_LINE = re.compile(r"""[\s"(]*([1-9]\d{0,6})(?:["\s]*[xX\u00d7*,;\s]["\s]*([1-9]\d{0,6}))?[\s"),;]*""")


class Row(NamedTuple):
    line: int
    text: str
    cells: Sequence[str]

    @property
    def blank(self) -> bool:
        return not "".join(self.cells).strip()


def check_size(height: int, width: int) -> None:
    if height * width > MAX_CELLS:
        raise UsageError(f"{height:,} rows of {width:,} cells pass the limit of {MAX_CELLS:,} cells; use a smaller map")


def is_moving_ai(lines: list[str]) -> bool:
    return any(line.lower().split() == ["type", "octile"] for line in lines[:10])


def moving_ai_rows(lines: list[str]) -> list[Row]:
    """The rows of a MovingAI map, checked against its header."""
    rows = [Row(number, line, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    first = 1 + next((index for index, row in enumerate(rows[:-1]) if row.text.strip().lower() == "map"), -1)
    header = dict(re.findall(r"(height|width)\s+(\d{1,9})\b", " ".join(row.text.lower() for row in rows[:first])))
    if len(header) != 2:
        raise UsageError("a MovingAI map needs the lines 'type octile', 'height H', 'width W' and 'map', then its rows")
    stated, found = (int(header["height"]), int(header["width"])), (len(rows) - first, len(rows[first].cells))
    check_size(*stated)
    if stated != found:
        raise UsageError("its header says {} rows of {} cells, but it has {} of {}; mend one".format(*stated, *found))
    return rows[first:]


def plain_rows(lines: list[str], legend: Legend) -> list[Row]:
    """The rows of a map of characters or of separated cells, without the titles and blank lines round it."""
    written = [line for line in lines if line.strip()] or [""]
    marks = [mark for mark in ";,\t" if not legend.names(mark)]
    separator = next((mark for mark in marks if all(mark in line for line in written[-2:])), None)
    separator = separator or next((mark for mark in marks if mark in written[-1]), None)
    check_size(len(written), written[-1].count(separator) if separator else len(written[-1]) // _LONGEST_SYMBOL)
    rows = [Row(number, line, _split(line, separator)) for number, line in enumerate(lines, 1)]
    filled = [row for row in rows if not row.blank]
    if not filled:
        raise UsageError("the map is empty")
    heading = list(itertools.takewhile(lambda row: _is_heading(row, filled[-1], legend), filled[:-1]))
    rows, filled = rows[heading[-1].line if heading else 0 :], filled[len(heading) :]
    if separator is None and _spaced_out(filled, legend):
        rows = [row._replace(cells=row.text.split()) for row in rows]
    rows = _without_blank_rows(_cut_at_closing_walls(_without_stray_ends(rows), legend))
    _check_margins(rows)
    for row in heading:
        _check_stated_size(row, len(rows), len(rows[-1].cells))
    return rows


def symbols(rows: list[Row]) -> np.ndarray:
    """The `[height, width]` symbols of rows that must be equally long."""
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    for row in rows:
        if len(row.cells) != width:
            raise UsageError(
                f"ragged rows: line {row.line} has {len(row.cells)} cells where others have {width}; make them equally "
                "long, and write floor at the end of a row as '.'"
            )
    check_size(len(rows), width)
    if isinstance(rows[0].cells, str):
        return np.array([row.cells for row in rows]).view("U1").reshape(len(rows), width)
    return np.array([[cell[:_LONGEST_SYMBOL] for cell in row.cells] for row in rows])


def _split(line: str, separator: str | None) -> Sequence[str]:
    if separator is None:
        return line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error as error:
        raise UsageError(f"cannot read it as separated cells: {error}") from None


def _is_heading(row: Row, last: Row, legend: Legend) -> bool:
    """Whether a line above the map is a title or a size. A row of the map with a slip in it is neither."""

    def is_symbol(cell: str) -> bool:
        return cell in "01" or legend.kind(cell) is not None

    for cells, model in ((row.cells, last.cells), (row.text.split(), last.text.split())):
        if len(cells) == len(model) and all(map(is_symbol, set(cells))):
            return False
        written = [] if isinstance(cells, str) or len(cells) != len(model) else [cell for cell in cells if cell]
        if 2 * sum(map(is_symbol, written)) > len(written):
            return False
    words = "".join(re.findall(r"[^\W\d_]{2,}", row.text))
    strange = {letter for letter in set(words) if legend.kind(letter) is None}
    is_prose = len(strange) >= 2 and 4 * sum(map(words.count, strange)) >= len(re.sub(r'[\s\d,;"=-]', "", row.text))
    return is_prose or _SIZE_LINE.fullmatch(row.text) is not None


def _check_stated_size(row: Row, height: int, width: int) -> None:
    stated = _SIZE_LINE.fullmatch(row.text)
    if stated and not {int(number) for number in stated.groups() if number} <= {height, width}:
        raise UsageError(f"line {row.line} reads as a size, but the map has {height} rows of {width} cells; mend one")


def _spaced_out(rows: list[Row], legend: Legend) -> bool:
    """Whether spaces separate the cells rather than stand for floor."""
    if legend.names("") or any(len(row.text.split()) < 2 for row in rows):
        return False
    tokens = {token for row in rows for token in row.text.split()}
    single = all(len(token) == 1 or legend.kind(token) is not None or _is_number(token) for token in tokens)
    regular = all(" " * 2 not in row.text.strip() for row in rows) or all(map(_is_number, tokens))
    has_floor = any(legend.kind(token) == legend.kind("") or token == "0" for token in tokens)
    return single and regular and has_floor and len({len(row.text.split()) for row in rows}) == 1


def _is_number(token: str) -> bool:
    return re.fullmatch(r"-?\d(\.\d+(e[+-]\d+)?)?", token) is not None


def _trimmed(cells: Sequence[str]) -> Sequence[str]:
    blanks = len(list(itertools.takewhile(lambda cell: not cell.strip(), reversed(cells))))
    return cells[: len(cells) - blanks]


def _has_blanks(rows: list[Row]) -> bool:
    return any((" " if isinstance(row.cells, str) else "") in row.cells for row in rows if not row.blank)


def _without_stray_ends(rows: list[Row]) -> list[Row]:
    """Drop separators after the last cell, and uneven spaces there, if the map has no other blank cells."""
    if isinstance(rows[0].cells, str) and len({len(row.cells) for row in rows if not row.blank}) == 1:
        return rows
    trimmed = [row._replace(cells=_trimmed(row.cells)) for row in rows]
    even = len({len(row.cells) for row in trimmed if not row.blank}) == 1
    return trimmed if even and not _has_blanks(trimmed) else rows


def _cut_at_closing_walls(rows: list[Row], legend: Legend) -> list[Row]:
    """Drop blanks that make rows uneven, where they follow a cell that nobody walks through and so cannot matter."""
    filled = [row for row in rows if not row.blank]
    if len({len(row.cells) for row in filled}) == 1:
        return rows
    width = max(len(_trimmed(row.cells)) for row in filled)
    if any(len(row.cells) > width and legend.kind(row.cells[width - 1]) in (FLOOR, START) for row in filled):
        return rows
    return [row if row.blank else row._replace(cells=row.cells[:width]) for row in rows]


def _check_margins(rows: list[Row]) -> None:
    """Where floor is written '.', a whole column of spaces at one side may be an editor's, or indentation."""
    if not isinstance(rows[0].cells, str) or not any("." in row.text for row in rows):
        return
    inner = [row._replace(cells=row.text.strip(" ")) for row in rows]
    if len({len(row.cells) for row in inner}) == 1 and not _has_blanks(inner):
        for side, place in (("begins", 0), ("ends", -1)):
            if all(row.text[place] == " " for row in rows):
                raise UsageError(
                    f"every row {side} with a space, which may or may not be floor; remove it or write '.'"
                )


def _without_blank_rows(rows: list[Row]) -> list[Row]:
    """A blank row as wide as the map is floor. Other blank lines may stand round the map, or between all its rows."""
    width = next(len(row.cells) for row in rows if not row.blank)
    kept = [row for row in rows if not row.blank or len(row.cells) == width]
    if not _has_blanks(kept) and (unclear := [row.line for row in (kept[0], kept[-1]) if row.blank]):
        raise UsageError(f"line {unclear[0]} is all spaces, and may or may not be floor; remove it or write it as '.'")
    gaps = [(later.line - row.line, row.line + 1) for row, later in itertools.pairwise(kept)]
    if len({gap for gap, _ in gaps}) > 1:
        raise UsageError(f"line {max(gaps)[1]} is empty, inside the map; remove it, or write a row of floor as '.'")
    return kept
