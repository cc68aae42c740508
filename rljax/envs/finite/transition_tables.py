"""Finite worlds from the text of a transition table."""

import unicodedata
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from rljax.base.errors import UsageError
from rljax.envs.finite import table_cells
from rljax.envs.finite.table_cells import converted
from rljax.envs.finite.table_text import Columns, Header, read_columns
from rljax.mdp import MDP
from rljax.mdp.checks import distributions
from rljax.mdp.names import in_order, quoted
from rljax.mdp.outcomes import Outcomes


def read_table(text: str, header: Header, start: Any = None) -> MDP:
    """A state with no rows is an end. The start is the first row's state, or the lowest if states are numbered."""
    columns = read_columns(text, header)
    written = _outcomes(columns, header.separator)
    folded, respelled = _in_one_case(written)
    try:
        mdp = _mdp(folded, columns, start)
    except UsageError:
        if not respelled:
            raise
        return _mdp(written, columns, start)  # "a" and "A" may each have a whole set of rows
    if respelled:
        warnings.warn("{} and {} are read as one name".format(*map(quoted, respelled[0])), stacklevel=2)
    return mdp


def _outcomes(columns: Columns, separator: str) -> Outcomes:
    cells, count = columns.cells, len(columns.lines)
    mark = table_cells.decimal_mark(cells.get("probability", ()), cells["reward"], separator)
    unit = 100 if "%" in columns.titles.get("probability", "") else 1

    def probability(cell: str) -> float:
        value = table_cells.number(cell, "," if "," in cell else ".") / (1 if "%" in cell else unit)
        if not 0 <= round(value, 6) <= 1:
            raise ValueError("write a number from 0 to 1, or a percentage with its % sign")
        return value

    return Outcomes(
        converted(columns, "state", table_cells.name),
        converted(columns, "action", table_cells.name) if "action" in cells else [0] * count,
        converted(columns, "probability", probability) if "probability" in cells else np.ones(count),
        converted(columns, "next_state", table_cells.name),
        converted(columns, "reward", lambda cell: table_cells.number(cell, mark)),
        converted(columns, "terminal", table_cells.flag) if "terminal" in cells else np.zeros(count, bool),
    )


def _folded(name: Any) -> Any:
    return unicodedata.normalize("NFKC", name).casefold() if isinstance(name, str) else name


def _in_one_case(outcomes: Outcomes) -> tuple[Outcomes, list[tuple[str, str]]]:
    """With each name spelled as it first was, and the pairs of spellings that this joins."""
    respelled: list[tuple[str, str]] = []
    for fields in (("state", "next_state"), ("action",)):
        first: dict[Any, Any] = {}
        names = dict.fromkeys(name for field in fields for name in getattr(outcomes, field))
        if others := {name: kept for name in names if (kept := first.setdefault(_folded(name), name)) != name}:
            columns: Any = {field: [others.get(name, name) for name in getattr(outcomes, field)] for field in fields}
            outcomes = outcomes._replace(**columns)
            respelled += others.items()
    return outcomes, respelled


def _mdp(outcomes: Outcomes, columns: Columns, start: Any) -> MDP:
    states, actions = in_order([*outcomes.state, *outcomes.next_state]), in_order(outcomes.action)
    tables = outcomes.tables(states, actions, _start(start, states))
    paid = tables["legal"] & (tables["reward"] > -np.inf).all(axis=2)

    def rows_of(index: int) -> str:
        state, action = np.argwhere(paid)[index]
        pair = states[state], actions[action]
        line = columns.lines[list(zip(outcomes.state, outcomes.action, strict=True)).index(pair)]
        return f"line {line}: the probabilities of state {quoted(pair[0])} and action {quoted(pair[1])}"

    distributions(tables["probability"][paid], rows_of)
    _check_ends(outcomes, columns)
    return MDP.from_successors(**tables)


def _check_ends(outcomes: Outcomes, columns: Columns) -> None:
    """A misspelled next state has no rows, and so looks like an end."""
    listed = dict.fromkeys(outcomes.state)
    rows = zip(columns.lines, outcomes.next_state, outcomes.terminated, strict=True)
    unmarked = (f"line {line} goes on to {quoted(to)}" for line, to, ends in rows if not ends and to not in listed)
    if (suspect := next(unmarked, None)) is None:
        return
    if "terminal" in columns.cells:
        raise UsageError(f"{suspect}, which has no rows; mend the name, or mark the line terminal")
    entered = {to for state, to in zip(outcomes.state, outcomes.next_state, strict=True) if to != state}
    if orphans := [state for state in list(listed)[1:] if state not in entered and isinstance(state, str)]:
        warnings.warn(
            f"{suspect}, which has no rows and so is an end, while no line leads to {quoted(orphans[0])}; if that is "
            "meant, add a terminal column",
            stacklevel=2,
        )


def _start(start: Any, states: list[Any]) -> Any:
    """`start` with a state that is given as text spelled as the table has it."""
    if isinstance(start, Mapping):
        return {_start(state, states): share for state, share in start.items()}
    if isinstance(start, tuple) and start not in states:
        start = ",".join(map(str, start))
    if not isinstance(start, str) or not start.strip():
        return start
    name = table_cells.name(start.strip())
    return name if name in states else next((state for state in states if _folded(state) == _folded(name)), name)
