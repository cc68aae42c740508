"""A sweep's findings with their files: the tables, the pictures and the arrays."""

import os
from collections.abc import Collection, Mapping

import numpy as np

from rljax.base.errors import UsageError
from rljax.results import folder as files
from rljax.results.findings import Findings
from rljax.results.text import write_csv


class Result(Findings):
    """What `rljax.sweep` and `rljax.load` give."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tables, the plots and the arrays to a new folder, or added columns to this result's own."""
        folder = files.Folder(path)
        with folder.claimed(self.record["specification"]) as (_, stored):
            changed = [] if stored is None else _differing(stored, self.arrays())
            if not all(name.startswith("added.") for name in changed):
                raise UsageError(f"{folder.path} holds other results of the same sweep; use another folder")
            if lacking := [name.removeprefix("added.") for name in changed if name not in self.arrays()]:
                raise UsageError(
                    f"{folder.path} has a column {lacking[0]!r} that this result lacks; use another folder"
                )
            self.write(folder, (files.ARRAYS, files.RUNS, files.SUMMARY) if changed else ())

    def write(self, folder: files.Folder, changed: Collection[str] = (), only_arrays: bool = False) -> None:
        """`save`, to a folder that has been claimed."""
        arrays = self.arrays()
        writers = files.arrays_writer(arrays) | ({} if only_arrays else self._tables_and_pictures())
        stored = folder.finish({**self.record, "arrays": sorted(arrays)}, writers, changed)
        self.record = self.record | {key: stored[key] for key in ("specification", "earlier_versions") if key in stored}

    def _tables_and_pictures(self) -> files.Writers:
        from rljax.plots import curves, leaders, policies  # matplotlib is slow to import

        writers: files.Writers = {
            files.RUNS: lambda path: write_csv(self.runs, path),
            files.SUMMARY: lambda path: write_csv(self.summary(), path),
            files.CURVES: lambda path: curves(self, path),
        }
        return writers | ({files.POLICIES: lambda path: policies(self, path)} if leaders.can_draw(self) else {})


def _differing(stored: Mapping[str, np.ndarray], arrays: Mapping[str, np.ndarray]) -> list[str]:
    """Compared as bytes, in which NaN equals itself."""
    names = sorted({*stored, *arrays})
    return [n for n in names if n not in stored or n not in arrays or stored[n].tobytes() != arrays[n].tobytes()]
