"""The names of states and actions, and the states that a user picks out by name or number."""

from collections.abc import Hashable, Iterable, Mapping
from difflib import get_close_matches
from numbers import Real
from typing import Any

import numpy as np

from rljax.base.errors import UsageError
from rljax.mdp.checks import distributions, fitted, state_numbers

Names = tuple[Any, ...] | None
"""None where things are known by their numbers from 0."""
_MOST_SUGGESTED_FROM, _LONGEST_SHOWN = 10_000, 60


def is_whole(name: Any) -> bool:
    return isinstance(name, int) or (isinstance(name, Real) and float(name).is_integer())


def in_order(names: Iterable[Any]) -> list[Any]:
    """The distinct names: sorted if they are all whole numbers, and otherwise as they came."""
    distinct = list(dict.fromkeys(names))
    return sorted(map(int, distinct)) if all(map(is_whole, distinct)) else distinct


def checked_names(what: str, given: Iterable[Any] | None, count: int) -> Names:
    if given is None:
        return None
    names = tuple(name.item() if isinstance(name, np.generic) else name for name in given)
    if len(names) != count or not all(isinstance(name, Hashable) for name in names) or len(set(names)) != count:
        raise UsageError(f"{what} must be {count:,} different names, such as strings or tuples")
    return None if names == tuple(range(count)) else names


def shown(names: Names, number: int) -> str:
    """A state or action, for a message."""
    return quoted(int(number) if names is None else names[number])


def quoted(name: Any) -> str:
    text = repr(name)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def picked(what: str, states: Any, names: Names, count: int) -> np.ndarray:
    """The numbers of some `states`, which are given by name if they have names."""
    if names is None:
        for state in states:
            if isinstance(state, str | tuple):
                raise UsageError(f"{what} names state {quoted(state)}; the states are 0 to {count - 1}")
        return state_numbers(what, states, count)
    numbers = {name: number for number, name in enumerate(names)}
    for state in states:
        if not isinstance(state, Hashable) or state not in numbers:
            texts = {str(name): name for name in names[:_MOST_SUGGESTED_FROM]}
            near = get_close_matches(str(state), texts, n=1)
            hint = f"did you mean {quoted(texts[near[0]])}?" if near else f"name one, such as {quoted(names[0])}"
            raise UsageError(f"{what} names {quoted(state)}, which is not a state; {hint}")
    return np.array([numbers[state] for state in states], np.int32)


def start_probabilities(start: Any, names: Names, count: int) -> np.ndarray:
    """From a state, a mapping of states to probabilities, or `[S]` probabilities. None is the first state."""
    if start is None:
        start = np.arange(count) == 0
    is_pair = isinstance(start, tuple) and any(isinstance(name, tuple) for name in names or ())
    if not isinstance(start, Mapping) and (is_pair or np.ndim(np.asarray(start, object)) == 0):
        start = {start.item() if hasattr(start, "item") else start: 1}
    if isinstance(start, Mapping):
        shares = fitted("start", list(start.values()), (len(start),))
        start = np.bincount(picked("start", list(start), names, count), shares, count)
    return distributions(fitted("start", start, (count,)), "the start probabilities".format)


def terminal_flags(terminal: Any, names: Names, count: int) -> np.ndarray:
    """From some states, or from a flag for each: True and False, or 1 and 0."""
    terminal = () if terminal is None else terminal
    is_one = isinstance(terminal, tuple) and terminal in (names or ())
    listed = [terminal] if is_one or isinstance(terminal, str) or not np.iterable(terminal) else list(terminal)
    array = np.asarray(listed if all(np.ndim(each) == 0 for each in listed) else [])
    # As a list of states, so many 0s and 1s would repeat themselves, or leave no state to play in.
    is_binary = array.dtype.kind in "iuf" and np.isin(array, (0, 1)).all()
    if array.dtype == bool or (is_binary and (len(array) == count > 1 or (len(array) > 2 and np.ptp(array) > 0))):
        return fitted("terminal", array if np.iterable(terminal) else terminal, (count,)) != 0
    return np.isin(np.arange(count), picked("terminal", listed, names, count))
