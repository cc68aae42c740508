"""The runs of a finished sweep, as runs of another: to be taken as they are, or to be carried on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rljax.base.trees import Arrays, section
from rljax.engine.plan.groups import Members
from rljax.engine.storage.outputs import BY_GROUP, BY_RUN
from rljax.engine.storage.pieces import Piece, as_slice, padded
from rljax.results.identity import seeds_of
from rljax.run.budget import window_edges
from rljax.run.curves import FIRST_SUMS, LAST_SUMS

_PIECE_BYTES = 2**25
_OF_EPISODES = ("returns", "episodes", "lengths", "terminations")


class Earlier:
    """`configs` gives, for each configuration of the other sweep, its number in this one, or -1."""

    def __init__(self, record: Mapping[str, Any], arrays: Arrays, configs: np.ndarray) -> None:
        self._arrays, self._configs = arrays, configs
        self._seeds, self.steps = pd.Index(seeds_of(record["specification"])), record["specification"]["steps"]
        self._group, self._place = np.zeros((2, len(record["specification"]["pairs"])), int)
        for number, members in enumerate(record["groups"]):
            self._group[members], self._place[members] = number, np.arange(len(members))

    def runs(self, configs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """For each of the other sweep's `configs` with each seed, the number of that run here, or -1."""
        config, seed = self._configs[configs][:, None], self._seeds.get_indexer(seeds)
        return np.where((config >= 0) & (seed >= 0), config * len(self._seeds) + seed, -1).ravel()

    def outputs(self, group: Members, rows: np.ndarray | None = None) -> Iterator[Piece]:
        """Of some rows of a group; by default, of all that are here."""
        by_run = {name: array for name, array in self._arrays.items() if name.startswith(BY_RUN)}
        rows = np.flatnonzero(self.runs(group.configs, group.seeds) >= 0) if rows is None else rows
        config, seed = np.divmod(rows, len(group.seeds))
        config, seed = self._configs[group.configs[config]], self._seeds.get_indexer(group.seeds[seed])
        for number in np.unique(self._group[config]):
            by_group, found = section(self._arrays, f"group{number}."), np.flatnonzero(self._group[config] == number)
            size = max(1, _PIECE_BYTES // sum(array[0].nbytes for array in (by_run | by_group).values()))
            for some in np.split(found, range(size, len(found), size)):
                runs, places = (
                    as_slice(c * len(self._seeds) + seed[some]) for c in (config[some], self._place[config[some]])
                )
                arrays = {name: array[runs] for name, array in by_run.items()}
                yield Piece(
                    group.number, rows[some], arrays | {name: array[places] for name, array in by_group.items()}
                )

    def last_tick(self, lanes: int) -> int:
        return -(-self.steps // lanes)

    def states(
        self, group: Members, rows: np.ndarray, lanes: int, edges: np.ndarray, shapes: Arrays
    ) -> Iterator[Piece]:
        """The kept state of some rows, in the `shapes` of the other sweep, whose windows end at `edges`."""
        for piece in self.outputs(group, rows):
            state = section(piece.arrays, BY_GROUP[1])
            old = window_edges(self.steps, lanes, state["totals.high"].shape[1])
            totals = _in_new_windows(state["totals.high"].astype(float) + state["totals.low"], old, edges)
            state["totals.high"] = totals.astype(np.float32)
            state["totals.low"] = (totals - state["totals.high"]).astype(np.float32)
            latest = np.maximum(np.searchsorted(old, edges, "right") - 1, 0)
            for name in section(state, "probes."):
                state[f"probes.{name}"] = padded(state[f"probes.{name}"][:, latest], shapes[f"probes.{name}"].shape)
            yield piece._replace(arrays=state)

    def added(self, configs: int, seeds: np.ndarray) -> dict[str, pd.Series]:
        """The columns that the user added, by the other sweep's numbers of the runs."""
        runs = self.runs(np.arange(configs), seeds)
        here = np.flatnonzero(runs >= 0)
        return {name: pd.Series(column[runs[here]], here) for name, column in section(self._arrays, "added.").items()}


def added_arrays(columns: Mapping[str, pd.Series], runs: int) -> Arrays:
    """`Earlier.added` as a result stores it. The other runs have NaN, or empty text."""

    def whole(column: pd.Series) -> np.ndarray:
        if not pd.api.types.is_numeric_dtype(column):
            return column.reindex(range(runs), fill_value="").to_numpy(str)
        return (column if len(column) == runs else column.astype(float)).reindex(range(runs)).to_numpy()

    return {f"added.{name}": whole(column) for name, column in columns.items()}


def _in_new_windows(totals: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """`[runs, windows, sums]`. A window that a new edge cuts is shared out in proportion, in whole episodes."""
    new = np.minimum(new, old[-1])
    cut = np.minimum(np.searchsorted(old, new, "right"), len(old) - 1)
    firsts = np.concatenate([[0], old])[cut]
    of_steps = ((new - firsts) / (old[cut] - firsts))[:, None]
    episodes = totals[:, cut, FIRST_SUMS.index("episodes"), None]
    of_episodes = np.round(of_steps * episodes) / np.maximum(episodes, 1)
    names = [*FIRST_SUMS, *[""] * (totals.shape[-1] - len(FIRST_SUMS) - len(LAST_SUMS)), *LAST_SUMS]
    shares = np.where(np.isin(names, _OF_EPISODES), of_episodes, of_steps)
    with np.errstate(invalid="ignore"):  # a run that has diverged
        so_far = totals.cumsum(axis=1)[:, cut] - (1 - shares) * totals[:, cut]
        so_far = np.where(np.isin(names, ("episodes", "steps")), so_far.round(), so_far)
        return np.diff(so_far, axis=1, prepend=0)
