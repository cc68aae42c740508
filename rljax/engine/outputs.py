"""Where the outputs of finished runs are gathered, in the layout in which a result stores them."""

import numpy as np

from rljax.engine.blocks import Piece
from rljax.engine.groups import Group
from rljax.engine.kernels import Arrays


class Outputs:
    """Columns and curves have a row for every run, NaN where they do not apply. Agents are kept by group."""

    def __init__(self, groups: list[Group]) -> None:
        self.arrays: Arrays = {}
        self.finished = [np.zeros(group.num_runs, bool) for group in groups]
        self._groups = groups
        self._names: dict[int, list[str]] = {}

    def add(self, piece: Piece) -> None:
        group = self._groups[piece.group]
        for name, values in piece.arrays.items():
            key, rows = self._place(group, name, piece.rows)
            if key not in self.arrays:
                runs = group.num_runs if name.startswith("agent.") else sum(map(len, self.finished))
                blank = np.nan if values.dtype.kind == "f" else 0
                self.arrays[key] = np.full((runs, *values.shape[1:]), blank, values.dtype)
            self.arrays[key][rows] = values
        self._names[piece.group] = list(piece.arrays)
        self.finished[piece.group][piece.rows] = True

    def piece(self, number: int, rows: np.ndarray) -> Piece:
        """The outputs of some finished runs of a group."""
        places = {name: self._place(self._groups[number], name, rows) for name in self._names[number]}
        return Piece(number, rows, {name: self.arrays[key][where] for name, (key, where) in places.items()})

    def _place(self, group: Group, name: str, rows: np.ndarray) -> tuple[str, np.ndarray]:
        return (f"group{group.number}.{name}", rows) if name.startswith("agent.") else (name, group.run_numbers(rows))
