"""What the first host keeps for all: the outputs, and where in the checkpoints each run last was."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rljax.engine.storage.checkpoints import FINISHED, UNFINISHED, Checkpoints, refusing_damage
from rljax.engine.storage.outputs import Outputs
from rljax.engine.storage.pieces import TICK, Piece


class _Listing(NamedTuple):
    """A piece without its arrays."""

    part: int
    group: int
    rows: np.ndarray


class Keeper:
    """Making one checks every checkpoint, and changes none. Hosts reach it by `Hosts.ask`, so pieces come as lists."""

    def __init__(self, outputs: Outputs, checkpoints: Checkpoints | None) -> None:
        self._outputs, self._optional_checkpoints = outputs, checkpoints
        self._ticks = [np.full(len(flags), -1, np.int32) for flags in outputs.finished]
        # For each run under way, the place in `_entries` of the newest that holds it.
        self._newest = [np.full(len(flags), -1, np.int32) for flags in outputs.finished]
        self._entries: list[Path] = []
        self._listings: dict[int, list[_Listing]] = {}
        self._drafts: dict[int, list[_Listing]] = defaultdict(list)
        self._last_read: dict[tuple[int, int], list[Piece]] = {}
        if checkpoints is not None:
            self._restore(checkpoints)

    def standing(self, group: int) -> list[np.ndarray]:
        """Which runs have finished, and the tick at which each of the others was saved, or -1."""
        return [self._outputs.finished[group], np.where(self._newest[group] < 0, -1, self._ticks[group])]

    def parts_with(self, group: int, rows: np.ndarray) -> list[tuple[int, int]]:
        """The entries and parts that hold the latest state of these runs."""
        found = {
            (entry, listing.part): None
            for entry, listings in self._listings.items()
            for listing in listings
            if listing.group == group and self._wanted(entry, listing, rows).any()
        }
        return list(found)

    def state_in(self, entry: int, part: int, group: int, rows: np.ndarray) -> list[Piece]:
        """What one of those parts holds of them."""
        if (entry, part) not in self._last_read:  # small blocks ask for the same part in turn
            self._last_read.clear()
            self._last_read[entry, part] = self._checkpoints.read(self._entries[entry], part)
        pieces = (piece for piece in self._last_read[entry, part] if piece.group == group)
        return [piece.only(which) for piece in pieces if (which := self._wanted(entry, piece, rows)).any()]

    def add_part(self, host: int, pieces: list[Any]) -> None:
        self._last_read.clear()
        pieces = [Piece(*fields) for fields in pieces]
        part = self._checkpoints.add(host, pieces)
        self._drafts[host] += [_Listing(part, piece.group, piece.rows) for piece in pieces]

    def commit(self, host: int, kind: str) -> None:
        """Make a host's parts an entry, and remove the entries that hold nothing newer."""
        entry, listings = self._checkpoints.commit(host, kind), self._drafts.pop(host)
        self._note(entry, kind, listings)
        needed = set(np.unique(np.concatenate(self._newest)).tolist())
        for outdated in self._listings.keys() - needed:
            self._checkpoints.remove(self._entries[outdated])
            del self._listings[outdated]

    def add_outputs(self, piece: Any) -> None:
        self._outputs.add(Piece(*piece))

    def outputs_of(self, group: int, rows: np.ndarray) -> Piece:
        return self._outputs.piece(group, rows)

    @property
    def _checkpoints(self) -> Checkpoints:
        assert self._optional_checkpoints is not None
        return self._optional_checkpoints

    def _restore(self, checkpoints: Checkpoints) -> None:
        for kind in (UNFINISHED, FINISHED):  # in this order, so that a run that has finished counts as that
            for entry in checkpoints.entries(kind):
                listings = []
                with refusing_damage(entry):
                    for part, piece in checkpoints.checked(entry):
                        listings.append(_Listing(part, piece.group, piece.rows))
                        if kind == FINISHED:
                            self._outputs.add(piece)
                        elif TICK in piece.arrays:
                            self._ticks[piece.group][piece.rows] = piece.arrays[TICK]
                self._note(entry, kind, listings)

    def _note(self, entry: Path, kind: str, listings: list[_Listing]) -> None:
        for _, group, rows in listings:
            self._newest[group][rows] = len(self._entries) if kind == UNFINISHED else -1
        if kind == UNFINISHED:
            self._listings[len(self._entries)] = listings
            self._entries.append(entry)

    def _wanted(self, entry: int, held: _Listing | Piece, rows: np.ndarray) -> np.ndarray:
        return np.isin(held.rows, rows) & (self._newest[held.group][held.rows] == entry)
