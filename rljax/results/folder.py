"""A sweep's folder: who may write to it, and how its files are written and read so that none is ever half there."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import sys
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from rljax.base.errors import UsageError
from rljax.results.sameness import difference, is_taken_on_trust
from rljax.results.versions import versions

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
_EARLIER_ARRAYS = ".earlier-arrays.npz"  # those of a sweep that is growing, while the new ones take their place
_CHECKPOINT = re.compile(r"\d{6,}-(un)?finished-[0-9a-f]{8}(-host.*)?|leg-\d+")
SCRATCH = re.compile(r"partial(-host\d+|-old)?")
Writers = dict[str, Callable[[Path], Any]]
Growth = Callable[[dict[str, Any]], Any]
"""Raises `NotTheSame` unless the sweep at hand has all that a finished one has, given its record."""


class NotTheSame(Exception):
    """What differs between a stored sweep and another, with the mend."""


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", os.fspath(path)):  # `Path` makes one slash of a URL's two
            raise UsageError(f"{path} is a URL, and results are kept only on a disk; give a local or mounted folder")
        self.path = Path(os.path.expanduser(path))
        self.checkpoints = self.path / CHECKPOINTS

    @contextlib.contextmanager
    def claimed(self, specification: dict[str, Any], growth: Growth | None = None) -> Iterator[list[Any]]:
        """Lock the folder for one sweep. Gives its record, and the arrays if the sweep has finished.

        The record of a sweep that grows has that of the `earlier` one, whose files stay until it has finished.
        """
        self._check_owner(specification, growth)  # before the lock too, so that a refusal leaves no trace
        with contextlib.ExitStack() as stack:
            with writing(self.path):
                self._lock(stack, only_to_read=(self.path / RECORD).exists() and self._record()["finished"])
                record = self._check_owner(specification, growth)
                if record and record["finished"] and not (stored := self._record())["finished"]:
                    self._give_up_growing(stored)
                if record and record["finished"] and difference(record["specification"], specification):
                    self._check_files(record)
                    (self.path / _EARLIER_ARRAYS).unlink(missing_ok=True)
                    record = record | {"earlier": record, "finished": False}
                if record is None or not record["finished"]:
                    record = self._begin(record, specification)
            if record["finished"]:
                self._check_files(record)
            yield self.read() if record["finished"] else [record, None]

    def finish(self, record: dict[str, Any], writers: Writers, changed: Collection[str] = ()) -> dict[str, Any]:
        """Write the files, then the record that vouches for them, and give that record.

        A finished folder gets only the files that have `changed`, and those that are missing if it can be written to.
        """
        stored = self._record()
        if not stored["finished"]:
            kept = {key: stored[key] for key in ("specification", "earlier_versions") if key in stored}
            with writing(self.path):
                self._store(stored, record | kept, writers)
            (self.path / _EARLIER_ARRAYS).unlink(missing_ok=True)
            self._remove_checkpoints(_CHECKPOINT, SCRATCH)
            return self._record()
        missing = [name for name in stored["files"] if not (self.path / name).exists()]
        if wanted := {name: writer for name, writer in writers.items() if name in (*changed, *missing)}:
            with writing(self.path) if changed else contextlib.suppress(OSError):
                self._store(stored, stored | {"arrays": record["arrays"]}, wanted)
        self._remove_checkpoints(_CHECKPOINT)  # those that a crash left
        return stored

    @property
    def is_growing(self) -> bool:
        return "earlier" in self._record()

    def read(self) -> list[Any]:
        """The record and the arrays of a finished sweep; or while it grows, those that it had."""
        if not os.path.exists(self.path / RECORD):
            raise UsageError(f"{self.path} holds no sweep (it has no {RECORD}); check the path")
        record, name = self._record(), ARRAYS
        if "earlier" in record:
            record, name = record["earlier"], _EARLIER_ARRAYS if (self.path / _EARLIER_ARRAYS).exists() else ARRAYS
        if not record["finished"]:
            raise UsageError(f"the sweep in {self.path} has not finished; run its command again to carry on")
        try:
            with np.load(self.path / name) as stored:  # the archive checks each array's CRC
                arrays = {key: stored[key] for key in record["arrays"]}
        except (OSError, ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile):
            raise UsageError(
                f"{self.path / ARRAYS} is damaged or missing; restore it, or sweep into a new folder"
            ) from None
        return [record, arrays]

    def _lock(self, stack: contextlib.ExitStack, only_to_read: bool) -> None:
        lock = self.path / ".lock"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock, timeout=0))
        except Timeout:
            raise UsageError(
                f"another sweep is writing to {self.path}; wait for it, or if none is running, delete the lock {lock}"
            ) from None
        except OSError:
            if not only_to_read:
                raise

    def _begin(self, old: dict[str, Any] | None, specification: dict[str, Any]) -> dict[str, Any]:
        """Record the sweep that is about to train, and what made the checkpoints that it carries on from."""
        record: dict[str, Any] = {"specification": specification, "versions": versions()}
        if old and (taken := [name for name in _OUR_NAMES[1:-1] if self._is_foreign(name, old)]):
            raise UsageError(f"{self.path / taken[0]} is not from this sweep, which needs that name; move it away")
        if old and ("earlier" in old or self._checkpoints_like(_CHECKPOINT)):
            if is_older(old):
                record["begun_in_format"] = old.get("begun_in_format", old["format_version"])
            earlier = [*old.get("earlier_versions", ()), old.get("versions", {"jax": "not recorded"})]
            if earlier := [each for i, each in enumerate(earlier) if each not in (versions(), *earlier[:i])]:
                record["earlier_versions"] = earlier
        record |= {key: old[key] for key in ("files", "earlier") if old and key in old}
        if old != {"format_version": FORMAT_VERSION, **record, "finished": False}:
            self._write_record(record, finished=False)
        return self._record()

    def _store(self, stored: dict[str, Any], record: dict[str, Any], writers: Writers) -> None:
        """An unfinished record lists the files before they appear, so that after a crash they are known as ours."""
        for name in (foreign := [name for name in writers if self._is_foreign(name, stored)]):
            if name == ARRAYS:
                raise UsageError(f"{self.path / name} is not from this sweep; move it away and run the same command")
            print(f"{self.path / name} is not from this sweep, so it is left as it is.", file=sys.stderr)
        with contextlib.ExitStack() as stack:
            partials = {name: stack.enter_context(self._replacing(name)) for name in writers if name not in foreign}
            for name, partial in partials.items():
                writers[name](partial)
            hashes = {name: _hash(partial) for name, partial in partials.items() if name != ARRAYS}
            if not stored["finished"]:
                self._write_record(stored | {"files": list(partials)}, finished=False)
            if "earlier" in stored:
                for name in stored["earlier"]["files"].keys() - writers.keys():  # a picture that no longer applies
                    (self.path / name).unlink(missing_ok=True)
                if not (self.path / _EARLIER_ARRAYS).exists():
                    (self.path / ARRAYS).rename(self.path / _EARLIER_ARRAYS)
        self._write_record(record | {"files": (stored["files"] if stored["finished"] else {}) | hashes}, finished=True)

    def _give_up_growing(self, record: dict[str, Any]) -> None:
        if isinstance(record["files"], list):  # they were being replaced, and are written again
            for name in set(record["files"]) - {ARRAYS}:
                (self.path / name).unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            (self.path / _EARLIER_ARRAYS).replace(self.path / ARRAYS)
        self._write_record(record["earlier"], finished=True)

    def _is_foreign(self, name: str, record: dict[str, Any]) -> bool:
        ours = name in record.get("files", ()) or (name == ARRAYS and (record["finished"] or "earlier" in record))
        return not ours and os.path.lexists(self.path / name)

    def _checkpoints_like(self, *patterns: re.Pattern[str]) -> list[Path]:
        return [path for path in self.checkpoints.glob("*") if any(each.fullmatch(path.name) for each in patterns)]

    def _remove_checkpoints(self, *patterns: re.Pattern[str]) -> None:
        ours = self._checkpoints_like(*patterns)
        for path in ours:
            shutil.rmtree(path, ignore_errors=True)
        if ours or SCRATCH in patterns:
            with contextlib.suppress(OSError):  # it holds something of the user's
                self.checkpoints.rmdir()

    def _check_files(self, record: dict[str, Any]) -> None:
        for name, expected in record["files"].items():
            if (self.path / name).exists() and _hash(self.path / name) != expected:
                raise UsageError(f"{self.path / name} is damaged or was edited; move it away, and it is written again")

    def _check_owner(self, specification: dict[str, Any], growth: Growth | None) -> dict[str, Any] | None:
        """The record to carry on from."""
        if not os.path.exists(self.path / RECORD):
            if taken := [name for name in _OUR_NAMES if os.path.lexists(self.path / name)]:
                raise UsageError(f"{self.path} already holds other results ({taken[0]}); use another folder")
            return None
        record = self._record()
        found = difference(record["specification"], specification)
        if found and "earlier" in record:
            if self._checkpoints_like(_CHECKPOINT):
                raise UsageError(
                    f"the sweep in {self.path} is growing into another than this one; run that command again to finish "
                    f"it, or delete {self.checkpoints} to give that up"
                )
            record = record["earlier"]
            found = difference(record["specification"], specification)
        try:
            if found and not (growth and record["finished"]):
                raise NotTheSame(found + " (or finish it first, to add to it)" * bool(growth))
            if found and growth:
                growth(record)
        except NotTheSame as reason:
            raise UsageError(f"{self.path} holds a different sweep: {reason}") from None
        if is_taken_on_trust(record["specification"], specification):
            note = "was made by rljax 0.2.0 or earlier, which did not record your own code; it is taken to be unchanged"
            print(f"{self.path} {note}.", file=sys.stderr)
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
        with self._replacing(RECORD) as partial:
            partial.write_text("{\n" + ",\n".join(lines) + "\n}\n")

    @contextlib.contextmanager
    def _replacing(self, name: str) -> Iterator[Path]:
        partial = self.path / f".partial-{name}"
        try:
            yield partial
            flush_to_disk(partial)
            partial.replace(self.path / name)
        finally:
            partial.unlink(missing_ok=True)


def arrays_writer(arrays: Mapping[str, Any]) -> Writers:
    return {ARRAYS: lambda path: np.savez(path, allow_pickle=False, **arrays)}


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
