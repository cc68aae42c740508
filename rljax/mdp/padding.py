"""Outcomes that are listed one by one, laid out as `[S, A, K]` tables."""

import math
import warnings
from typing import Any

import numpy as np

from rljax.base.errors import UsageError
from rljax.mdp.names import Names, shown

_OUTCOME_BYTES = 21
_NOTABLE, _MOST = 2**24, 2**27  # entries of tables that are mostly padding
_MOSTLY = 8  # entries for each real outcome


def padded(pairs: np.ndarray, columns: list[Any], shape: tuple[int, int], state_names: Names) -> list[np.ndarray]:
    """Each of the `columns`, with zeros for spare outcomes. `pairs` holds each outcome's `state * A + action`."""
    order = np.argsort(pairs, kind="stable")
    pairs = pairs[order]
    ranks = np.arange(len(pairs)) - np.searchsorted(pairs, pairs)
    size = *shape, int(ranks.max(initial=0)) + 1
    if math.prod(size) > max(_NOTABLE, _MOSTLY * len(pairs)):
        _announce(size, shown(state_names, pairs[ranks.argmax()] // shape[1] if len(pairs) else 0))
    tables = [np.zeros(size, np.asarray(column).dtype) for column in columns]
    for table, column in zip(tables, columns, strict=True):
        table.reshape(-1, size[2])[pairs, ranks] = np.asarray(column)[order]
    return tables


def _announce(size: tuple[int, int, int], widest_state: str) -> None:
    states, actions, outcomes = size
    if outcomes >= actions:
        cause = f"an action of state {widest_state} has {outcomes:,} outcomes"
        mend = "split it into a few steps, or make it an end whose successors are the start probabilities"
    else:
        cause, mend = f"there are {actions:,} different actions", "let the states share the names of their actions"
    message = (
        f"{cause}, and each of the {states:,} states is given room for as many, which takes "
        f"{math.prod(size) * _OUTCOME_BYTES / 2**30:,.1f} GiB; {mend}"
    )
    if math.prod(size) > _MOST:
        raise UsageError(message)
    warnings.warn(message, stacklevel=2)
