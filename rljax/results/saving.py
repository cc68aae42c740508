"""A result's files, and which of them a folder may be given."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from rljax.errors import UsageError
from rljax.results import folder as files
from rljax.results.text import write_csv

if TYPE_CHECKING:
    from rljax.results.result import Result


def save(result: "Result", folder: files.Folder) -> None:
    with folder.claimed(result.record["specification"]) as (_, stored):
        changed = [] if stored is None else _differing(stored, result.arrays())
        if not all(name.startswith("added.") for name in changed):
            raise UsageError(f"{folder.path} holds other results of the same sweep; use another folder")
        if lacking := [name.removeprefix("added.") for name in changed if name not in result.arrays()]:
            raise UsageError(f"{folder.path} has a column {lacking[0]!r} that this result lacks; use another folder")
        write(result, folder, (files.ARRAYS, files.RUNS, files.SUMMARY) if changed else ())


def write(result: "Result", folder: files.Folder, changed: Collection[str] = ()) -> None:
    from rljax.plots import curves, leaders, policies  # matplotlib is slow to import

    arrays = result.arrays()
    writers = {
        files.ARRAYS: lambda path: np.savez(path, allow_pickle=False, **arrays),
        files.RUNS: lambda path: write_csv(result.runs, path),
        files.SUMMARY: lambda path: write_csv(result.summary(), path),
        files.CURVES: lambda path: curves(result, path),
    }
    if leaders.can_draw(result):
        writers[files.POLICIES] = lambda path: policies(result, path)
    stored = folder.finish({**result.record, "arrays": sorted(arrays)}, writers, changed)
    result.record = result.record | {key: stored[key] for key in ("specification", "earlier_versions") if key in stored}


def _differing(stored: Mapping[str, np.ndarray], arrays: Mapping[str, np.ndarray]) -> list[str]:
    """Compared as bytes, in which NaN equals itself."""
    names = sorted({*stored, *arrays})
    return [n for n in names if n not in stored or n not in arrays or stored[n].tobytes() != arrays[n].tobytes()]
