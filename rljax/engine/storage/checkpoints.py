"""The folder of checkpoints. Each entry is a row of parts, each part an Orbax checkpoint of a bounded size.

A run is deterministic, so whatever was saved of it stays true for ever. Entries are only added, and one of unfinished
runs is removed once later entries hold all of them; any mix that a crash leaves behind is valid.
"""

import contextlib
import dataclasses
import re
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rljax.base.errors import UsageError
from rljax.engine.hosts.links import bytes_of
from rljax.engine.storage.pieces import Piece
from rljax.results.folder import SCRATCH, flush_to_disk, writing

FINISHED, UNFINISHED = "finished", "unfinished"
_ENTRY = re.compile(rf"(\d+)-({FINISHED}|{UNFINISHED})-([0-9a-f]{{8}})")


@dataclasses.dataclass
class _Draft:
    path: Path
    parts: int = 0
    checksum: int = 0


class Checkpoints:
    """Only the first host has one. Every host may have one entry in the making."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()
        self._drafts: dict[int, _Draft] = {}
        self._swept = False

    def entries(self, kind: str) -> list[Path]:
        """The oldest first."""
        return sorted(
            (path for path in self._directory.glob(f"*-{kind}-*") if _ENTRY.fullmatch(path.name)), key=_number
        )

    def checked(self, entry: Path) -> Iterator[tuple[int, Piece]]:
        """An entry's pieces with the numbers of their parts. Damage may show only at the end: see `refusing_damage`."""
        checksum = 0
        for number, part in enumerate(_parts(entry)):
            pieces = _restored(part)
            checksum = _checksum(pieces, checksum)
            yield from ((number, piece) for piece in pieces)
        if not entry.name.endswith(f"{checksum:08x}"):
            raise ValueError("wrong checksum")

    def read(self, entry: Path, part: int) -> list[Piece]:
        with refusing_damage(entry):
            return _restored(entry if _is_one_part(entry) else entry / str(part))

    def add(self, host: int, pieces: list[Piece]) -> int:
        """Write one more part of a host's entry, and give its number."""
        with writing(self._directory.parent):
            self._remove_leftovers()
            draft = self._drafts.setdefault(
                host, _Draft(self._directory / (f"partial-host{host}" if host else "partial"))
            )
            path = draft.path / str(draft.parts)
            try:
                _checkpointer().save(path, {str(index): _tree(piece) for index, piece in enumerate(pieces)})
            except ValueError as error:  # how TensorStore reports a full disk
                raise OSError(str(error).splitlines()[0].partition(" [")[0]) from error
            for written in (*path.rglob("*"), path):
                flush_to_disk(written)
        draft.parts, draft.checksum = draft.parts + 1, _checksum(pieces, draft.checksum)
        return draft.parts - 1

    def commit(self, host: int, kind: str) -> Path:
        """Make a host's parts an entry."""
        draft = self._drafts.pop(host)
        number = 1 + max(map(_number, self.entries(FINISHED) + self.entries(UNFINISHED)), default=0)
        with writing(self._directory.parent):
            flush_to_disk(draft.path)
            entry = draft.path.rename(self._directory / f"{number:06}-{kind}-{draft.checksum:08x}")
            flush_to_disk(self._directory)
        return entry

    def remove(self, entry: Path) -> None:
        with writing(self._directory.parent):
            # Renamed first, so that a half-deleted folder is never taken for a damaged one.
            shutil.rmtree(entry.rename(self._directory / "partial-old"))

    def _remove_leftovers(self) -> None:
        if not self._swept:
            for path in self._directory.glob("partial*"):
                if SCRATCH.fullmatch(path.name):
                    shutil.rmtree(path, ignore_errors=True)
            self._swept = True


def _number(entry: Path) -> int:
    return int(entry.name.partition("-")[0])


def _is_one_part(entry: Path) -> bool:
    """As in formats 1 and 2."""
    return (entry / "_METADATA").exists()


def _parts(entry: Path) -> list[Path]:
    if _is_one_part(entry):
        return [entry]
    return [entry / str(number) for number in range(sum(path.name.isdigit() for path in entry.iterdir()))]


@contextlib.contextmanager
def refusing_damage(entry: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception:  # Orbax and TensorStore raise many kinds
        raise UsageError(
            f"the checkpoint {entry} is damaged; restore it, or delete it to train its runs again"
        ) from None


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import, and a short sweep never needs it

    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0}, barrier_sync_key_prefix="rljax")
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _tree(piece: Piece) -> dict[str, Any]:
    return {
        "group": np.array([piece.group]),
        "rows": piece.rows,
        "arrays": piece.arrays,
        "start": np.array([piece.start]),
    }


def _restored(part: Path) -> list[Piece]:
    saved = _checkpointer().restore(part)
    trees = (saved[str(index)] for index in range(len(saved)))
    return [
        Piece(int(tree["group"][0]), tree["rows"], tree["arrays"], int(tree.get("start", [0])[0])) for tree in trees
    ]


def _checksum(pieces: list[Piece], total: int) -> int:
    for piece in pieces:
        place = f"{piece.group}@{piece.start}" if piece.start else str(piece.group)
        for name, array in [(place, piece.rows), *sorted(piece.arrays.items())]:
            total = zlib.crc32(bytes_of(array), zlib.crc32(f"{name}{array.shape}".encode(), total))
    return total
