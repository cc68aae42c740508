"""Trains the workloads in rounds. After each, hosts swap what they have finished and a checkpoint is written."""

import contextlib
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from rljax.engine import hosts, migration
from rljax.engine.blocks import Block, Piece, fresh_blocks, resumed_blocks
from rljax.engine.checkpoints import FINISHED, UNFINISHED, Checkpoints
from rljax.engine.design import Design
from rljax.engine.outputs import Outputs
from rljax.engine.progress import Monitor, Report
from rljax.engine.scheduler import Scheduler
from rljax.engine.workloads import Workload
from rljax.progress import Stopped


class Training:
    """Making one reads the checkpoints, if there are any."""

    def __init__(self, design: Design, workloads: list[Workload], checkpoints: Checkpoints | None) -> None:
        self._design, self._workloads, self._checkpoints = design, workloads, checkpoints
        self.outputs = Outputs([workload.group for workload in workloads])
        self._unsaved: dict[int, list[np.ndarray]] = defaultdict(list)
        self._resumed: list[Piece] = []
        if checkpoints is not None:
            self._restore(checkpoints)

    def _restore(self, checkpoints: Checkpoints) -> None:
        pieces = checkpoints.read(FINISHED)
        while message := hosts.from_lead(lambda: list(next(pieces, ()))):
            self.outputs.add(Piece(*message))
        self._resumed = [Piece(*parts) for parts in hosts.from_lead(lambda: _plain(checkpoints.read(UNFINISHED)))]
        self._resumed = [
            migration.upgraded(piece, self._workloads[piece.group].state_shapes) for piece in self._resumed
        ]
        finished = sum(int(flags.sum()) for flags in self.outputs.finished)
        begun = sum(int((~self.outputs.finished[piece.group][piece.rows]).sum()) for piece in self._resumed)
        if finished + begun and hosts.is_lead():
            runs = f"{finished:,} of {self._design.num_runs:,} runs finished, {begun:,} under way"
            print(f"Resuming from the last checkpoint: {runs}.", file=sys.stderr, flush=True)

    def run(
        self, pool: Executor, memory: int, seconds: float, show: bool, callback: Callable[[Report], Any] | None
    ) -> None:
        """Train every unfinished run, in rounds of `seconds`."""
        blocks = self._blocks()
        mine = sum(len(hosts.share_of(workload.group.num_runs)) for workload in self._workloads)
        monitor = Monitor(self._design, blocks, mine - sum(len(block.rows) for block in blocks), show, callback)

        def watch(block: Block) -> None:
            if block.outputs is not None:
                self.outputs.add(block.outputs)
                self._unsaved[block.outputs.group].append(block.outputs.rows)
            monitor.saw(block)

        scheduler = Scheduler(blocks, pool, memory, watch)
        del blocks  # so that each is freed when it finishes
        worth_waiting = self._checkpoints is not None or jax.process_count() > 1
        with _deferred_signals(worth_waiting) as signals, monitor.phase, ThreadPoolExecutor(1) as writer:
            write: Future[None] = writer.submit(lambda: None)

            def interrupted() -> bool:
                return bool(signals) or (write.done() and write.exception() is not None)

            def scored(runs: int) -> None:
                if signals:
                    raise Stopped
                monitor.scored(runs)

            def one_round() -> list[Any]:
                scheduler.run(seconds, interrupted, scored)
                write.result()
                return [scheduler.done, signals[:1]]

            while True:
                states = hosts.from_all(one_round)
                done = all(finished for finished, _ in states)
                signals[:] = [number for _, received in states for number in received] or signals
                stopping = any(received for _, received in states)
                saving = self._checkpoints is not None and (stopping or not done)
                if saving or jax.process_count() > 1:
                    pieces = self._exchange(scheduler if saving else None)
                    if saving and self._checkpoints is not None and hosts.is_lead():
                        write = writer.submit(self._checkpoints.write, *pieces)
                    del pieces
                if done or stopping:
                    return write.result()

    def _blocks(self) -> list[Block]:
        """This process's unfinished runs, with those under way first."""
        resumed: list[Block] = []
        fresh: list[Block] = []
        for workload, finished in zip(self._workloads, self.outputs.finished, strict=True):
            share, wanted = hosts.share_of(len(finished)), ~finished
            wanted[: share.start] = wanted[share.stop :] = False
            saved = [piece.only(wanted[piece.rows]) for piece in self._resumed if piece.group == workload.group.number]
            if any(len(piece.rows) for piece in saved):
                rows, arrays = jax.tree.map(lambda *parts: np.concatenate(parts), *(piece[1:] for piece in saved))
                resumed += resumed_blocks(workload, Piece(workload.group.number, rows, arrays))
                wanted[rows] = False
            fresh += fresh_blocks(workload, np.flatnonzero(wanted))
        self._resumed = []
        return resumed + fresh

    def _exchange(self, scheduler: Scheduler | None) -> tuple[list[Piece], list[Piece]]:
        """From all processes: what has finished since the last exchange, and the state of what is under way."""
        mine = [self.outputs.piece(group, np.concatenate(rows)) for group, rows in self._unsaved.items()]
        self._unsaved.clear()
        messages = hosts.from_all(lambda: [_plain(mine), _plain(scheduler.unfinished() if scheduler else [])])
        finished, unfinished = ([Piece(*parts) for message in messages for parts in message[kind]] for kind in (0, 1))
        for piece in finished if len(messages) > 1 else ():
            self.outputs.add(piece)
        return finished, unfinished


def _plain(pieces: Any) -> list[list[Any]]:
    return [list(piece) for piece in pieces]


@contextlib.contextmanager
def _deferred_signals(wanted: bool) -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, and deliver them on leaving, once the checkpoint is safe."""
    received: list[int] = []
    numbers = (
        (signal.SIGINT, signal.SIGTERM) if wanted and threading.current_thread() is threading.main_thread() else ()
    )
    handled = [number for number in numbers if signal.getsignal(number) not in (None, signal.SIG_IGN)]
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in handled}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # the program's own handler returned, but the sweep has stopped
