"""A sweep's folder: who may write to it, and how its files are written and read so that none is ever half there."""

import contextlib
import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from rljax.errors import UsageError

FORMAT_VERSION = 3
RECORD, ARRAYS, RUNS, SUMMARY, CURVES, POLICIES, CHECKPOINTS = _OUR_NAMES = (
    "sweep.json",
    "arrays.npz",
    "runs.csv",
    "summary.csv",
    "curves.png",
    "policies.png",
    "checkpoints",
)


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.checkpoints = self.path / CHECKPOINTS

    @contextlib.contextmanager
    def claimed(self, specification: dict[str, Any]) -> Iterator[list[Any]]:
        """Lock the folder for one sweep. Gives its record, and the arrays if the sweep has finished."""
        self._check_owner(specification)  # before the lock too, so that a refusal leaves no trace
        with contextlib.ExitStack() as stack:
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self.path / ".lock", timeout=0))
                except Timeout:
                    raise UsageError(
                        f"another sweep is writing to {self.path}; wait for it, or use another folder"
                    ) from None
                record = self._check_owner(specification)
                if record is None or (not record["finished"] and record["format_version"] < FORMAT_VERSION):
                    begun = record is not None and any(self.checkpoints.glob("*-*finished-*"))
                    origin = {"begun_in_format": record["format_version"]} if record and begun else {}
                    self._write_record({"specification": specification, **origin}, finished=False)
                    record = self._record()
            yield self._read_checked(record) if record["finished"] else [record, None]

    def finish(self, record: dict[str, Any], writers: Mapping[str, Callable[[Path], Any]]) -> None:
        """Write the files, then the record that vouches for them. In a finished folder, only those that are missing."""
        stored = self._record()
        wanted = list(writers)
        if stored["finished"]:
            wanted = [name for name in wanted if name in stored["files"] and not (self.path / name).exists()]
        with writing(self.path):
            for name in wanted:
                self._write(name, writers[name])
            if wanted:
                hashes = stored.get("files", {}) | {name: _hash(self.path / name) for name in wanted if name != ARRAYS}
                self._write_record({**record, "files": hashes}, finished=True)
            shutil.rmtree(self.checkpoints, ignore_errors=True)

    def read(self) -> list[Any]:
        """The record and the arrays of a finished sweep."""
        if not os.path.exists(self.path / RECORD):
            raise UsageError(f"{self.path} holds no sweep (it has no {RECORD}); check the path")
        record = self._record()
        if not record["finished"]:
            raise UsageError(f"the sweep in {self.path} has not finished; run its command again to carry on")
        try:
            with np.load(self.path / ARRAYS) as stored:  # the archive checks each array's CRC
                arrays = {name: stored[name] for name in record["arrays"]}
        except (OSError, ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile):
            raise UsageError(
                f"{self.path / ARRAYS} is damaged or missing; restore it, or sweep into a new folder"
            ) from None
        return [record, arrays]

    def _read_checked(self, record: dict[str, Any]) -> list[Any]:
        for name, expected in record["files"].items():
            if (self.path / name).exists() and _hash(self.path / name) != expected:
                raise UsageError(f"{self.path / name} is damaged or was edited; move it away, and it is written again")
        return self.read()

    def _check_owner(self, specification: dict[str, Any]) -> dict[str, Any] | None:
        if not os.path.exists(self.path / RECORD):
            if taken := [name for name in _OUR_NAMES if os.path.lexists(self.path / name)]:
                raise UsageError(f"{self.path} already holds other results ({taken[0]}); use another folder")
            return None
        record = self._record()
        stored = record["specification"]
        if differing := [key for key in specification if json.dumps(specification[key]) != json.dumps(stored.get(key))]:
            raise UsageError(f"{self.path} holds a different sweep (its {differing[0]} differ); use another folder")
        return record

    def _record(self) -> dict[str, Any]:
        path = self.path / RECORD
        try:
            record = json.loads(path.read_bytes())
            newer, intact = record["format_version"] > FORMAT_VERSION, record.pop("checksum", None) == _checksum(record)
        except (OSError, ValueError, KeyError, TypeError):
            newer = intact = False
        if newer:
            raise UsageError(f"{path} has format version {record['format_version']}; upgrade rljax to open it")
        if not intact:
            raise UsageError(f"{path} is damaged, or is not from rljax; restore it, or use another folder")
        return record

    def _write_record(self, record: dict[str, Any], finished: bool) -> None:
        record = {"format_version": FORMAT_VERSION, **record, "finished": finished}
        lines = (
            f"{json.dumps(key)}: {json.dumps(value)}"
            for key, value in {**record, "checksum": _checksum(record)}.items()
        )
        self._write(RECORD, lambda path: path.write_text("{\n" + ",\n".join(lines) + "\n}\n"))

    def _write(self, name: str, writer: Callable[[Path], Any]) -> None:
        partial = self.path / f".partial-{name}"
        try:
            writer(partial)
            flush_to_disk(partial)
            partial.replace(self.path / name)
        finally:
            partial.unlink(missing_ok=True)


def is_older(record: Mapping[str, Any]) -> bool:
    """Whether a sweep was begun in format 1 or 2, which had no score, and in which all worlds shared their noise."""
    return record.get("begun_in_format", record.get("format_version", FORMAT_VERSION)) < 3


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk, or any other failure to write, into one line."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot write to {path}: {error.strerror or error}; mend that and run the same command"
        ) from error


def flush_to_disk(path: Path) -> None:
    if os.name == "posix":
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def _checksum(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
