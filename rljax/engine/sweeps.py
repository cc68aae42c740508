"""`rljax.sweep`: from a user's description to a result."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import jax

from rljax.base.machine import cores
from rljax.base.progress import Phase
from rljax.engine.exact.answers import Answers
from rljax.engine.execute.fitting import Plan, check_metric, make_plan
from rljax.engine.execute.monitor import Report
from rljax.engine.execute.rounds import Training
from rljax.engine.execute.workloads import Workload
from rljax.engine.hosts.agreement import check_same_sweep
from rljax.engine.hosts.meeting import Hosts, is_lead, together
from rljax.engine.plan import description
from rljax.engine.plan.design import Options, make_design
from rljax.engine.result import Result
from rljax.engine.storage import migration
from rljax.engine.storage.checkpoints import Checkpoints
from rljax.protocol import Agent, Env
from rljax.results.folder import Folder, is_older
from rljax.settings import checked, positive


def sweep(
    env: Env | str | Iterable[Env | str],
    agent: Agent | str | Iterable[Agent | str],
    *,
    vary: Mapping[str, Any] | None = None,
    configs: Iterable[Mapping[str, Any]] | None = None,
    seeds: int | Sequence[int] = 1,
    steps: int | None = None,
    episodes: int | None = None,
    points: int | None = None,
    exact: bool = True,
    regret_curve: bool = False,
    eval_episodes: int | None = None,
    eval_curve: bool = False,
    keep_agents: bool = True,
    metric: str | None = None,
    out: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 60.0,
    max_memory: int | str | None = None,
    progress: bool = True,
    callback: Callable[[Report], Any] | None = None,
) -> Result:
    """Train every environment x agent x choice of settings x seed, on all cores or devices.

    Args:
        vary: values to cross, by setting; an environment's settings begin with "env.".
        configs: explicit choices of settings, such as those from `rljax.search`; crossed with `vary`.
        seeds: how many, or which.
        steps, episodes: each run's budget; give one. Curves go by the same unit, in at most `points` windows.
        exact: whether runs in finite MDPs get their exact regret and errors; `regret_curve` tracks the regret too.
        eval_episodes: episodes behind `greedy_return`; by default 16, or none in a finite MDP.
        eval_curve: whether `greedy_return` is tracked over training too. It changes nothing that is learned.
        keep_agents: whether the result holds the trained agents.
        metric: what ranks the result by default, as in `Result.summary`; it is checked before training.
        out: a folder for checkpoints, every `checkpoint_every` seconds, and then results. The same call resumes.
        max_memory: what runs in progress may take, such as "2GiB"; by default, what the devices have free.
        callback: gets a `Report` a few times a second.
    """
    with together() as hosts, contextlib.ExitStack() as stack:
        options = Options(steps, episodes, points, exact, regret_curve, eval_episodes, keep_agents, eval_curve)
        checkpoint_every = checked("checkpoint_every", checkpoint_every, positive)
        show, folder = progress and is_lead(), None if out is None else Folder(out)
        with Phase("planning", show=show):
            design = make_design(env, agent, vary, configs, seeds, options)
            specification = functools.cache(functools.partial(description.specification, design))
            if hosts.several:
                check_same_sweep(hosts, specification(), saves=folder is not None)
            plan = make_plan(design, max_memory, hosts, saves=folder is not None)
            if metric is not None:
                check_metric(metric, plan)
        with Phase("opening the folder", show=show):
            stored, arrays = _opened(folder, specification, hosts, stack)
        if folder and arrays is not None:
            print(f"{folder.path} holds this sweep's finished results; nothing to train.", file=sys.stderr)
            result = Result(stored, arrays, design.agents)
        else:
            if older := is_older(stored):
                plan = make_plan(migration.with_shared_noise(design), max_memory, hosts, saves=True)
            record, arrays = _trained(plan, hosts, folder, checkpoint_every, show, callback)
            if older:
                record |= {"begun_in_format": stored["begun_in_format"]}
                arrays = migration.without_additions(arrays, design)
            result = Result(record | {"metric": None if older else metric}, arrays, design.agents, specification)
        if folder:
            with Phase("saving", show=show):
                hosts.from_lead(lambda: result.write(folder))
        result.chosen_metric = metric
        return result


def _opened(
    folder: Folder | None, specification: Callable[[], dict[str, Any]], hosts: Hosts, stack: contextlib.ExitStack
) -> list[Any]:
    """The folder's record, and its arrays if the sweep has finished. It stays locked until `stack` closes."""
    if folder is None:
        return [{}, None]
    return hosts.from_lead(lambda: stack.enter_context(folder.claimed(specification())))


def _trained(
    plan: Plan,
    hosts: Hosts,
    folder: Folder | None,
    checkpoint_every: float,
    show: bool,
    callback: Callable[[Report], Any] | None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Compile, solve and train. Gives the record and the arrays of the result."""
    design, workloads = plan.design, plan.workloads
    with Phase("reading checkpoints", show=show):
        training = Training(plan, hosts, Checkpoints(folder.checkpoints) if folder else None)
    pool = ThreadPoolExecutor(cores(), initializer=_same_config())
    try:
        _compile(workloads, pool, hosts, show)
        compiled = time.perf_counter()
        _solve(workloads, pool, hosts, show)
        solved = time.perf_counter()
        training.run(pool, checkpoint_every, show, callback)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the compiler
    seconds = compiled - plan.began, solved - compiled, time.perf_counter() - solved
    provenance = description.provenance(design, [workload.group for workload in workloads], *seconds)
    arrays = training.outputs.arrays | description.moves_of_grids(design)
    return {"specification": description.outline(design), **provenance, "paths": [w.path for w in workloads]}, arrays


def _compile(workloads: list[Workload], pool: ThreadPoolExecutor, hosts: Hosts, show: bool) -> None:
    while workloads:
        futures = [future for workload in workloads for future in workload.compile(pool)]
        with Phase("compiling", len(futures), show) as phase:
            for future in futures:
                while not wait([future], timeout=1).done:
                    hosts.check()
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


def _same_config() -> Callable[[], Any]:
    """JAX's `with` settings hold in one thread only, so each worker takes on the caller's precision."""
    values = [(setting, setting.value) for setting in (jax.enable_x64, jax.default_matmul_precision)]
    return lambda: [setting(value).__enter__() for setting, value in values]
