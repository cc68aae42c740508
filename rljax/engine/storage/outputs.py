"""Where the outputs of finished runs are gathered, in the layout in which a result stores them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rljax.base.trees import Arrays
from rljax.engine.plan.groups import Members
from rljax.engine.storage.pieces import Piece, as_slice, padded

BY_RUN, BY_GROUP = ("column.", "curve.", "tally."), ("agent.", "state.")


class Outputs:
    """Columns and curves have a row for every run, NaN where they do not apply. Agents are kept by group."""

    def __init__(self, groups: Sequence[Members]) -> None:
        self.arrays: Arrays = {}
        self.finished = [np.zeros(group.num_runs, bool) for group in groups]
        self._groups = groups
        self._names: dict[int, list[str]] = {}

    def add(self, piece: Piece) -> None:
        group = self._groups[piece.group]
        for name, (key, where) in self._places(group, piece.arrays, piece.rows).items():
            values = piece.arrays[name]
            if key not in self.arrays:
                runs = group.num_runs if name.startswith(BY_GROUP) else sum(map(len, self.finished))
                self.arrays[key] = np.zeros((runs, *values.shape[1:]), values.dtype)
                if values.dtype.kind == "f" and runs > group.num_runs:
                    self.arrays[key].fill(np.nan)
            shape = tuple(map(max, values.shape[1:], self.arrays[key].shape[1:]))
            self.arrays[key] = padded(self.arrays[key], shape)
            self.arrays[key][where] = padded(values, shape)
        self._names[piece.group] = list(piece.arrays)
        self.finished[piece.group][piece.rows] = True

    def piece(self, number: int, rows: np.ndarray) -> Piece:
        """The outputs of some finished runs of a group."""
        places = self._places(self._groups[number], self._names[number], rows)
        return Piece(number, rows, {name: self.arrays[key][where] for name, (key, where) in places.items()})

    def _places(self, group: Members, names: Iterable[str], rows: np.ndarray) -> dict[str, tuple[str, Any]]:
        in_group, in_sweep = as_slice(rows), as_slice(group.run_numbers(rows))
        return {
            name: (f"group{group.number}.{name}", in_group) if name.startswith(BY_GROUP) else (name, in_sweep)
            for name in names
        }
