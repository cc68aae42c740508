"""Checkpoints, on Orbax.

A run is deterministic, so whatever was saved of it stays true for ever. Each checkpoint therefore adds one folder for
the runs that have just finished, and replaces one for those under way; any mix that a crash leaves behind is valid.
"""

import re
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rljax.engine.blocks import Piece
from rljax.errors import UsageError
from rljax.results.folder import flush_to_disk, writing

FINISHED, UNFINISHED = "finished", "unfinished"
_NAME = re.compile(rf"(\d+)-({FINISHED}|{UNFINISHED})-([0-9a-f]{{8}})")


class Checkpoints:
    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()

    def read(self, kind: str) -> Iterator[Piece]:
        """All finished pieces, or the newest unfinished ones."""
        saved = self._saved(kind)
        for path in saved if kind == FINISHED else saved[-1:]:
            try:
                tree = _checkpointer().restore(path)
                pieces = [_piece(tree[str(index)]) for index in range(len(tree))]
                intact = path.name.endswith(_checksum(pieces))
            except Exception:  # Orbax and TensorStore raise many kinds
                intact = False
            if not intact:
                raise UsageError(f"the checkpoint {path} is damaged; restore it, or delete it to train its runs again")
            yield from pieces

    def write(self, finished: list[Piece], unfinished: list[Piece]) -> None:
        with writing(self._directory.parent):
            outdated = self._saved(UNFINISHED)
            number = 1 + max((_number(path) for path in outdated + self._saved(FINISHED)), default=0)
            for kind, pieces in ((FINISHED, finished), (UNFINISHED, unfinished)):
                if pieces:
                    self._write(f"{number:06}-{kind}-{_checksum(pieces)}", pieces)
            for path in outdated:
                # Renamed first, so that a half-deleted folder is never taken for a damaged one.
                shutil.rmtree(path.rename(self._scratch()))

    def _write(self, name: str, pieces: list[Piece]) -> None:
        scratch = self._scratch()
        try:
            _checkpointer().save(scratch / name, {str(index): _tree(piece) for index, piece in enumerate(pieces)})
        except ValueError as error:  # how TensorStore reports a full disk
            raise OSError(str(error).splitlines()[0].partition(" [")[0]) from error
        for path in scratch.rglob("*"):
            flush_to_disk(path)
        (scratch / name).rename(self._directory / name)
        flush_to_disk(self._directory)

    def _scratch(self) -> Path:
        path = self._directory / "partial"
        shutil.rmtree(path, ignore_errors=True)
        return path

    def _saved(self, kind: str) -> list[Path]:
        return sorted((path for path in self._directory.glob(f"*-{kind}-*") if _NAME.fullmatch(path.name)), key=_number)


def _number(path: Path) -> int:
    return int(path.name.partition("-")[0])


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import, and a short sweep never needs it

    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0}, barrier_sync_key_prefix="rljax")
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _tree(piece: Piece) -> dict[str, Any]:
    return {"group": np.array([piece.group]), "rows": piece.rows, "arrays": piece.arrays}


def _piece(tree: dict[str, Any]) -> Piece:
    return Piece(int(tree["group"][0]), tree["rows"], tree["arrays"])


def _checksum(pieces: list[Piece]) -> str:
    total = 0
    for piece in pieces:
        for name, array in [(str(piece.group), piece.rows), *sorted(piece.arrays.items())]:
            total = zlib.crc32(
                np.ascontiguousarray(array).view(np.uint8), zlib.crc32(f"{name}{array.shape}".encode(), total)
            )
    return f"{total:08x}"
