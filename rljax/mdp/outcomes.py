"""Outcomes whose states and actions go by any names, as `[S, A, K]` tables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rljax.base.errors import UsageError
from rljax.mdp.checks import numbers
from rljax.mdp.names import in_order, is_whole, quoted
from rljax.mdp.padding import padded

_MOST_NUMBERED_ACTIONS = 2**16
_FORM = "table[s][a] must be a list of (probability, next state, reward, terminated)"


class Outcomes(NamedTuple):
    """Columns, with a row for each outcome."""

    state: Sequence[Any]
    action: Sequence[Any]
    probability: Any
    next_state: Sequence[Any]
    reward: Any
    terminated: Any

    def tables(self, states: Sequence[Any], actions: Sequence[Any], start: Any) -> dict[str, Any]:
        """The arguments of `MDP.from_successors`. A state has just the actions that are listed for it."""
        shape = len(states), len(actions)
        state, next_state = _numbered(states, self.state, self.next_state)
        pairs = state * len(actions) + _numbered(actions, self.action)[0]
        columns = {
            "next_state": next_state,
            "probability": numbers("probability", self.probability),
            "reward": numbers("reward", self.reward, forbids=True),
            "terminated": numbers("terminated", self.terminated) != 0,
        }
        tables = dict(zip(columns, padded(pairs, list(columns.values()), shape, tuple(states)), strict=True))
        legal = np.bincount(pairs, minlength=len(states) * len(actions)).reshape(shape) > 0
        start = states[int(legal.any(axis=1).argmax())] if start is None else start
        return {**tables, "start": start, "legal": legal, "state_names": states, "action_names": actions}


def read_outcomes(table: Any, start: Any) -> dict[str, Any]:
    """The arguments of `MDP.from_successors`, from `table[s][a]`."""
    try:
        rows = {state: dict(_items(row)) for state, row in _items(table)}
        listed = [(s, a, *outcome) for s, row in rows.items() for a, outcomes in row.items() for outcome in outcomes]
        if {len(outcome) for outcome in listed} != {len(Outcomes._fields)}:
            raise UsageError(_FORM)
        outcomes = Outcomes(*zip(*listed, strict=True))
        outcomes = outcomes._replace(next_state=list(map(_hashable, outcomes.next_state)))
        states = in_order([*rows, *outcomes.next_state])
    except TypeError:
        raise UsageError(_FORM) from None
    for state, action, _, next_state, _, terminated in zip(*outcomes, strict=True):
        if next_state not in rows and not terminated:
            raise UsageError(
                f"action {quoted(action)} of state {quoted(state)} goes on to {quoted(next_state)}, which is not in "
                "the table; mend the name, or list it with no actions if it is an end"
            )
    actions = in_order(action for row in rows.values() for action in row)
    # Actions that can serve as indices keep their numbers, so that a policy can be handed back to its source.
    if all(is_whole(action) and 0 <= action < _MOST_NUMBERED_ACTIONS for action in actions):
        actions = list(range(actions[-1] + 1))
    return outcomes.tables(states, actions, start)


def _items(table: Any) -> Any:
    return table.items() if isinstance(table, Mapping) else enumerate(() if table is None else table)


def _hashable(state: Any) -> Any:
    state = state.tolist() if hasattr(state, "tolist") else state
    return tuple(state) if isinstance(state, list) else state


def _numbered(names: Sequence[Any], *columns: Sequence[Any]) -> list[np.ndarray]:
    number = {name: place for place, name in enumerate(names)}
    return [np.fromiter(map(number.__getitem__, column), np.int64, len(column)) for column in columns]
