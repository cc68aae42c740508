"""From a plan to the arrays of its result: compile, solve, train."""

import importlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax

from rljax.base.machine import cores
from rljax.base.progress import Phase
from rljax.compiler.cpu import wait_for_compiler
from rljax.engine.exact import online
from rljax.engine.exact.answers import Answers
from rljax.engine.execute.fitting import Plan
from rljax.engine.execute.monitor import Report
from rljax.engine.execute.rounds import Training
from rljax.engine.execute.workloads import Workload
from rljax.engine.hosts.meeting import Hosts, is_lead
from rljax.engine.plan import description
from rljax.engine.storage.checkpoints import Checkpoints
from rljax.engine.storage.earlier import Earlier, added_arrays
from rljax.results.folder import Folder


class Conduct(NamedTuple):
    """The options of a sweep that change no result."""

    checkpoint_every: float
    max_memory: int | str | None
    progress: bool
    callback: Callable[[Report], Any] | None = None
    runs_at_once: int | None = None
    """What blocks are shaped for, in place of the runs that there are, so that several sweeps share their programs."""

    @property
    def shows(self) -> bool:
        return self.progress and is_lead()


def trained(
    plan: Plan, hosts: Hosts, folder: Folder | None, earlier: Earlier | None, conduct: Conduct
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The record and the arrays of the result."""
    design, show, groups = plan.design, conduct.shows, [workload.group for workload in plan.workloads]
    with Phase("reading checkpoints", show=show):
        training = Training(plan, hosts, Checkpoints(folder.checkpoints) if folder else None, earlier)
    needed = [workload for workload in plan.workloads if training.waiting(workload)]
    for workload in needed:
        workload.fit(conduct.runs_at_once or training.waiting(workload), plan.memory)
    pool = workers()
    try:
        compile_all(needed, pool, hosts.check, show, draws=folder is not None and is_lead())
        compiled = time.perf_counter()
        _solve(needed, pool, hosts, show)
        with Phase("solving without a discount", show=show) as phase:
            best = [online.best_by_config(group, phase.advance) for group in groups if design.options.online_regret]
        solving = time.perf_counter() - compiled
        with Phase("compiling", show=show):
            wait_for_compiler()
        ready = time.perf_counter()
        training.run(pool, conduct.checkpoint_every, show, conduct.callback)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the compiler
    seconds = ready - plan.began - solving, solving, time.perf_counter() - ready
    provenance = description.provenance(design, groups, *seconds)
    arrays = training.outputs.arrays | description.moves_of_grids(design)
    if best:
        arrays |= online.online_regret(groups, best, arrays, design.options)
    if earlier:
        arrays |= added_arrays(earlier.added(len(design.pairs), design.seeds), design.num_runs)
    paths = [workload.path for workload in plan.workloads]
    return {"specification": description.outline(design), **provenance, "paths": paths}, arrays


def compile_all(
    workloads: list[Workload], pool: ThreadPoolExecutor, check: Callable[[], None], show: bool, draws: bool = False
) -> None:
    """LLVM may still be at work on the kernels afterwards, so that something else can be done meanwhile."""
    while workloads:
        futures = [future for workload in workloads for future in workload.compile(pool)]
        with Phase("compiling", len(futures), show) as phase:
            if draws:  # Matplotlib takes half a second to import, and this thread would only wait
                importlib.import_module("rljax.plots")
            for future in futures:
                while not wait([future], timeout=1).done:
                    check()
                future.result()
                phase.advance()
        workloads = [workload for workload in workloads if workload.refit()]


def _solve(workloads: list[Workload], pool: ThreadPoolExecutor, hosts: Hosts, show: bool) -> None:
    answers = Answers(pool)
    with Phase("solving", sum(len(workload.group.configs) for workload in workloads if workload.exact), show) as phase:

        def solved(count: int) -> None:
            hosts.check()
            phase.advance(count)

        for workload in workloads:
            workload.solve(answers, solved)


def workers() -> ThreadPoolExecutor:
    """JAX's `with` settings hold in one thread only, so each worker takes on the caller's precision."""
    values = [(setting, setting.value) for setting in (jax.enable_x64, jax.default_matmul_precision)]
    return ThreadPoolExecutor(cores(), initializer=lambda: [setting(value).__enter__() for setting, value in values])
