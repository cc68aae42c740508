"""Trains this host's share of the workloads in rounds, with a checkpoint after each. Hosts meet only at the end."""

import contextlib
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from rljax.base.progress import Stopped
from rljax.engine.execute.blocks import Block, fresh_blocks, resumed_blocks
from rljax.engine.execute.fitting import Plan
from rljax.engine.execute.monitor import Monitor, Report
from rljax.engine.execute.scheduler import Scheduler
from rljax.engine.execute.workloads import Workload
from rljax.engine.hosts.meeting import Hosts, is_lead, share_of
from rljax.engine.storage import migration
from rljax.engine.storage.checkpoints import FINISHED, UNFINISHED, Checkpoints
from rljax.engine.storage.earlier import Earlier
from rljax.engine.storage.keeper import Keeper
from rljax.engine.storage.outputs import Outputs
from rljax.engine.storage.pieces import Piece
from rljax.engine.storage.saving import Saver
from rljax.run.budget import StepBudget


class Training:
    """Making one checks the checkpoints, if there are any. `earlier` has runs that need not start from nothing."""

    def __init__(self, plan: Plan, hosts: Hosts, checkpoints: Checkpoints | None, earlier: Earlier | None) -> None:
        self._plan, self._hosts, self._saves = plan, hosts, checkpoints is not None
        self.outputs = Outputs([workload.group for workload in plan.workloads])
        self._unsaved: dict[int, list[np.ndarray]] = defaultdict(list)
        self._shorter = earlier if earlier and earlier.steps != plan.design.options.steps else None
        if earlier and not self._shorter:
            for piece in (piece for workload in plan.workloads for piece in earlier.outputs(workload.group)):
                self.outputs.add(piece)
        inherited = sum(int(flags.sum()) for flags in self.outputs.finished)
        hosts.serve(lambda: Keeper(self.outputs, checkpoints))
        self._standings = [hosts.ask(Keeper.standing, workload.group.number) for workload in plan.workloads]
        hosts.from_all(None)  # all have the same picture before any changes it
        finished = sum(int(flags.sum()) for flags, _ in self._standings)
        begun = sum(int((ticks >= 0).sum()) for _, ticks in self._standings)
        if finished + begun > inherited and is_lead():
            runs = f"{finished:,} of {plan.design.num_runs:,} runs finished, {begun:,} under way"
            print(f"Resuming from the last checkpoint: {runs}.", file=sys.stderr, flush=True)

    def waiting(self, workload: Workload) -> int:
        """How many of its runs this process has to train."""
        return len(_unfinished_share(self._standings[workload.group.number][0]))

    def run(self, pool: Executor, seconds: float, show: bool, callback: Callable[[Report], Any] | None) -> None:
        """Train every unfinished run, in rounds of `seconds`. Then every host has all the outputs."""
        plan, hosts, blocks = self._plan, self._hosts, self._blocks()
        mine = sum(len(share_of(workload.group.num_runs)) for workload in plan.workloads)
        monitor = Monitor(plan.design, blocks, mine - sum(len(block.rows) for block in blocks), show, callback)

        def watch(block: Block) -> None:
            if block.outputs is not None:
                self.outputs.add(block.outputs)
                self._unsaved[block.outputs.group].append(block.outputs.rows)
            monitor.saw(block)

        def scored(runs: int) -> None:
            if hosts.signals:
                raise Stopped
            hosts.check()
            monitor.scored(runs)

        scheduler = Scheduler(blocks, pool, plan.memory, watch)
        del blocks  # so that each is freed when it finishes
        with _deferred_signals(hosts.signals, self._saves or hosts.several), monitor.phase:
            self._rounds(scheduler, seconds, scored)
            hosts.signals += [number for received in hosts.from_all(hosts.signals[:1]) for number in received]
        if hosts.several:
            self._share_outputs()

    def _rounds(self, scheduler: Scheduler, seconds: float, scored: Callable[[int], None]) -> None:
        hosts, limit = self._hosts, self._plan.piece_bytes
        with contextlib.closing(Saver(hosts, limit)) as saver:

            def interrupted() -> bool:
                hosts.check()
                saver.check()
                return bool(hosts.signals)

            while True:
                scheduler.run(seconds, interrupted, scored)
                stopping = interrupted()
                # A host that is done may have long to wait for the others.
                if self._saves and (stopping or hosts.several or not scheduler.done):
                    saver.save(FINISHED, self._newly_finished())
                    saver.save(UNFINISHED, scheduler.unfinished(limit))
                if stopping or scheduler.done:
                    return saver.wait()

    def _blocks(self) -> list[Block]:
        """This process's unfinished runs, with those under way first."""
        resumed: list[Block] = []
        fresh: list[Block] = []
        for workload, (finished, ticks) in zip(self._plan.workloads, self._standings, strict=True):
            rows = _unfinished_share(finished)
            resumed += resumed_blocks(workload, rows[ticks[rows] >= 0], ticks, self._saved_state)
            rows, group = rows[ticks[rows] < 0], workload.group
            if self._shorter:
                is_kept = self._shorter.runs(group.configs, group.seeds)[rows] >= 0
                ends = np.full(group.num_runs, self._shorter.last_tick(group.agents[0].parallel_envs or 1), np.int32)
                fresh += resumed_blocks(workload, rows[is_kept], ends, self._kept_state)
                rows = rows[~is_kept]
            fresh += fresh_blocks(workload, rows)
        return resumed + fresh

    def _kept_state(self, workload: Workload, rows: np.ndarray) -> Iterator[Piece]:
        group = workload.group
        assert self._shorter is not None and isinstance(group.budget, StepBudget)
        lanes = group.agents[0].parallel_envs or 1
        return self._shorter.states(group, rows, lanes, group.budget.edges, workload.state_shapes)

    def _saved_state(self, workload: Workload, rows: np.ndarray) -> Iterator[Piece]:
        group = workload.group.number
        for entry, part in self._hosts.ask(Keeper.parts_with, group, rows):
            for fields in self._hosts.ask(Keeper.state_in, entry, part, group, rows):
                yield migration.upgraded(Piece(*fields), workload.state_shapes)

    def _newly_finished(self) -> Iterator[Piece]:
        unsaved, self._unsaved = self._unsaved, defaultdict(list)
        for group, rows in unsaved.items():
            yield from (self.outputs.piece(group, some) for some in self._batches(group, np.concatenate(rows)))

    def _share_outputs(self) -> None:
        """The others send the first host what they trained, and then fetch all that they lack."""
        groups = () if is_lead() else range(len(self._plan.workloads))
        for group in groups:
            for rows in self._batches(group, np.flatnonzero(self.outputs.finished[group])):
                self._hosts.ask(Keeper.add_outputs, self.outputs.piece(group, rows))
        self._hosts.from_all(None)
        for group in groups:
            for rows in self._batches(group, np.flatnonzero(~self.outputs.finished[group])):
                self.outputs.add(Piece(*self._hosts.ask(Keeper.outputs_of, group, rows)))
        self._hosts.from_all(None)

    def _batches(self, group: int, rows: np.ndarray) -> Iterable[np.ndarray]:
        """`rows`, so few at a time that their outputs make one piece."""
        runs = max(1, self._plan.piece_bytes // self._plan.workloads[group].kept_bytes)
        return (rows[first : first + runs] for first in range(0, len(rows), runs))


def _unfinished_share(finished: np.ndarray) -> np.ndarray:
    share = share_of(len(finished))
    return share.start + np.flatnonzero(~finished[share.start : share.stop])


@contextlib.contextmanager
def _deferred_signals(received: list[int], wanted: bool) -> Iterator[None]:
    """Note Ctrl-C and SIGTERM, and deliver them on leaving, once the checkpoint is safe."""
    numbers = (
        (signal.SIGINT, signal.SIGTERM) if wanted and threading.current_thread() is threading.main_thread() else ()
    )
    handled = [number for number in numbers if signal.getsignal(number) not in (None, signal.SIG_IGN)]
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in handled}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # the program's own handler returned, but the sweep has stopped
