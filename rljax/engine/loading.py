"""`rljax.load`."""

import os
import sys
from typing import Any

from rljax.engine.result import Result
from rljax.engine.tuning.outcome import CONFIRMATION, Tuning
from rljax.results.folder import Folder


def load(path: str | os.PathLike[str]) -> Any:
    """The `Result` or the `Tuning` that is stored in a folder. It runs no code that the folder names."""
    folder = Folder(path)
    record, arrays = folder.read()
    if folder.is_growing:
        print(f"{folder.path} has not finished growing; these are the runs that it had before.", file=sys.stderr)
    if "race" in record["specification"]:
        return Tuning(record, arrays, Result(*Folder(folder.path / CONFIRMATION).read()))
    return Result(record, arrays)
