"""Finding the columns of a transition table in its text, as people save it."""

import csv
import io
import itertools
import re
import string
from collections.abc import Iterable
from typing import Any, NamedTuple

from rljax.base.errors import UsageError

HEADER = "state,action,next_state,probability,reward"
_SYNONYMS = {
    "state": "state s from fromstate statefrom idstatefrom idstate stateid currentstate current source sourcestate src "
    "origin st obs observation",
    "action": "action a idaction actionid act at decision choice move",
    "next_state": "nextstate statenext next to tostate stateto idstateto nextstateid newstate successor successorstate "
    "target targetstate destination dest dst sprime stateprime sp snext nexts ns s2 state2 st1 nextobs nextobservation",
    "probability": "probability probabilities prob proba pr p transitionprobability transitionprob chance likelihood",
    "reward": "reward rewards r rew payoff immediatereward expectedreward rt rt1",
    "terminal": "terminal terminated done isterminal isterminated isdone terminates end ends isend final isfinal "
    "absorbing terminalstate episodeend gameover",
}
_ROLES = {word: role for role, words in _SYNONYMS.items() for word in words.split()}
_SEPARATORS = ",;\t| "
_LINES_SEARCHED, _LETTERS_SEARCHED = 100, 2**16
_FEWEST_ROLES = 3


class Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


class Columns(NamedTuple):
    lines: list[int]
    cells: dict[str, list[str]]
    """By role."""
    titles: dict[str, str]


def find_header(text: str) -> Header | None:
    """The line that names a table's columns. A map has none."""
    for number, line in enumerate(text[:_LETTERS_SEARCHED].split("\n")[:_LINES_SEARCHED], 1):
        if len(set(line.lower()).intersection(string.ascii_lowercase)) < _FEWEST_ROLES:
            continue
        line = line.lstrip("#")
        splits = [Header(number, mark, next(_reader([line], mark))) for mark in _SEPARATORS if mark in line]
        for header in splits:
            roles = [role for role in map(_role, header.cells) if role]
            # Words with spaces between them may be a title, and single letters a row of a map.
            is_prose = header.separator == " " and len(roles) < len(line.split())
            if len(set(roles)) >= _FEWEST_ROLES and not is_prose and max(map(len, header.cells)) > 1:
                return header
    return None


def read_columns(text: str, header: Header) -> Columns:
    """The cells under each known title, without empty rows, comments, repeated headers or notes at the foot."""
    places = _places(header)
    reader = _reader(itertools.islice(io.StringIO(text), header.line, None), header.separator, strict=True)
    columns = Columns([], {role: [] for role in places}, {role: header.cells[at] for role, at in places.items()})
    width, line = len(header.cells), header.line
    notes: dict[str, int] = {}
    try:
        for row in reader:
            line = header.line + reader.line_num
            row += [""] * (width - len(row))
            cells = {role: row[place].strip() for role, place in places.items()}
            if not "".join(cells.values()).strip("-:") or row == header.cells or _is_comment(row):
                continue
            if not (cells["next_state"] or cells.get("action")):
                notes.setdefault(cells["state"], line)
                continue
            if "".join(row[width:]).strip():
                raise UsageError(
                    f"line {line} has {len(row)} cells, and the header {width}; put quotes round any cell that holds "
                    f"{header.separator!r}"
                )
            columns.lines.append(line)
            for role, cell in cells.items():
                columns.cells[role].append(cell)
    except csv.Error as error:
        raise UsageError(f"line {line + 1}: {error}; mend its quotes") from None
    if not columns.lines:
        raise UsageError("the table has no rows under its header")
    states = {*columns.cells["state"], *columns.cells["next_state"]} if notes else ()
    if gaps := [line for first_cell, line in notes.items() if line < columns.lines[-1] or first_cell in states]:
        raise UsageError(f"line {gaps[0]} has no next state; fill it in, or remove the line, as an end needs none")
    return columns


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not "".join(row[1:]).strip()


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _role(title: str) -> str | None:
    """Units and arguments do not count, as in "Reward (EUR)" and "p(s'|s,a)"; a prime does."""
    title = re.sub(r"(?<=\w)['\u2019\u2032]$", "prime", re.split(r"[(\[]", title.lower())[0].strip())
    return _ROLES.get(re.sub(r"[\W_]", "", title))


def _places(header: Header) -> dict[str, int]:
    """Where each role's column is. With no other column that could be them, actions and probabilities may be absent."""
    places: dict[str, int] = {}
    roles = list(map(_role, header.cells))
    for place, role in enumerate(roles):
        if role and places.setdefault(role, place) != place:
            raise UsageError(
                f"line {header.line}: the columns {header.cells[places[role]]!r} and {header.cells[place]!r} both "
                f"read as {role}; rename one"
            )
    has_others = any(title.strip() and not role for title, role in zip(header.cells, roles, strict=True))
    needed = HEADER.split(",") if has_others else ["state", "next_state", "reward"]
    if missing := [role for role in needed if role not in places]:
        raise UsageError(f"line {header.line} has no column for {' or '.join(missing)}; name the columns {HEADER}")
    return places
