"""A host's side of writing a checkpoint."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from rljax.engine.hosts.meeting import Hosts
from rljax.engine.storage.keeper import Keeper
from rljax.engine.storage.pieces import Piece


class Saver:
    """Hands parts to the first host from a thread, one at a time. Training goes on while the last is written."""

    def __init__(self, hosts: Hosts, part_bytes: int) -> None:
        self._hosts, self._part_bytes = hosts, part_bytes
        self._thread = ThreadPoolExecutor(1)
        self._pending: list[Future[Any]] = []

    def save(self, kind: str, pieces: Iterable[Piece]) -> None:
        """Make an entry of `pieces`, unless there are none."""
        begun = False
        for part in _packed(pieces, self._part_bytes):
            self.wait()
            self._hosts.check()
            self._ask(Keeper.add_part, part)
            begun = True
        if begun:
            self._ask(Keeper.commit, kind)

    def check(self) -> None:
        """Raise if a write has failed."""
        for write in self._pending:
            if write.done():
                write.result()

    def wait(self) -> None:
        while self._pending:
            self._pending.pop(0).result()

    def close(self) -> None:
        self._thread.shutdown()

    def _ask(self, method: Callable[..., None], argument: Any) -> None:
        earlier = list(self._pending)

        def ask() -> None:
            for write in earlier:
                write.result()  # an entry that lacks a part is never committed
            self._hosts.ask(method, jax.process_index(), argument)

        self._pending.append(self._thread.submit(ask))


def _packed(pieces: Iterable[Piece], limit: int) -> Iterator[list[Piece]]:
    part: list[Piece] = []
    size = 0
    for piece in pieces:
        if part and size + piece.nbytes > limit:
            yield part
            part, size = [], 0
        part.append(piece)
        size += piece.nbytes
    if part:
        yield part
