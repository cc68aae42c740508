"""Drives blocks on a pool of threads, and can pause them all at a point that a checkpoint can hold."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

from rljax.compiler import device
from rljax.engine.execute.blocks import Block
from rljax.engine.storage.pieces import Piece


class Scheduler:
    """As many blocks go at once as there are workers, and as fit in `memory`."""

    def __init__(self, blocks: Iterable[Block], pool: Executor, memory: int, watch: Callable[[Block], None]) -> None:
        self._waiting = deque(blocks)
        self._pool, self._memory, self._watch = pool, memory, watch

    @property
    def done(self) -> bool:
        return not self._waiting

    def run(self, seconds: float, interrupted: Callable[[], bool], scored: Callable[[int], None]) -> None:
        """Train until all is done, the time is up or `interrupted()`. `watch` sees each block after each call."""
        deadline, running = time.monotonic() + seconds, dict[Future[None], Block]()
        going = True
        while running or (going and self._waiting):
            while going and self._waiting and self._has_room(running.values()):
                block = self._waiting.popleft()
                running[self._pool.submit(block.advance, scored)] = block
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                block = running.pop(future)
                future.result()
                if block.outputs is None:
                    self._waiting.appendleft(block)
                self._watch(block)
            going = time.monotonic() < deadline and not interrupted()

    def unfinished(self, limit: int) -> Iterator[Piece]:
        """The state of every run that is in memory and has not finished, in pieces of about `limit` bytes."""
        return (piece for block in self._waiting if block.begun for piece in block.snapshot(limit))

    def _has_room(self, running: Iterable[Block]) -> bool:
        sizes = [block.workload.block_bytes for block in running]
        needed = sum(sizes) + self._waiting[0].workload.block_bytes
        return not sizes or (len(sizes) < device.workers() and needed <= self._memory)
