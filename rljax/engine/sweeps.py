"""`rljax.sweep`: from a user's description to a result."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from rljax.engine import hardware, hosts, migration, records
from rljax.engine.answers import Answers
from rljax.engine.checkpoints import Checkpoints
from rljax.engine.design import Design, Options, make_design
from rljax.engine.ending import can_never_end, check_episodes_end
from rljax.engine.groups import make_groups
from rljax.engine.progress import Report
from rljax.engine.training import Training
from rljax.engine.workloads import Workload
from rljax.errors import UsageError
from rljax.progress import Phase
from rljax.protocol import Agent, Env
from rljax.results.folder import Folder, is_older
from rljax.results.metrics import OF_EPISODES, Metric
from rljax.results.result import Result
from rljax.settings import checked, count, positive

_TABLE_BYTES = 200  # a run's row in `runs`, and the indices that place it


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
        keep_agents: whether the result holds the trained agents.
        metric: what ranks the result by default, as in `Result.summary`; it is checked before training.
        out: a folder for checkpoints, every `checkpoint_every` seconds, and then results. The same call resumes.
        max_memory: what runs in progress may take, such as "2GiB"; by default, what the devices have free.
        callback: gets a `Report` a few times a second.
    """
    steps, episodes, points, eval_episodes = (
        None if value is None else checked(name, value, count(high=2**53))
        for name, value in (
            ("steps", steps),
            ("episodes", episodes),
            ("points", points),
            ("eval_episodes", eval_episodes),
        )
    )
    checked("eval_episodes", eval_episodes or 0, count(0, 100_000))
    checkpoint_every = checked("checkpoint_every", checkpoint_every, positive)
    options = Options(steps, episodes, points, bool(exact), bool(regret_curve), eval_episodes, bool(keep_agents))
    show = progress and hosts.is_lead()
    with Phase("planning", show=show):
        design = make_design(env, agent, vary, configs, seeds, options)
        specification = functools.cache(functools.partial(records.specification, design))
        began = time.perf_counter()
        workloads, memory = _plan(design, max_memory)
        if metric is not None:
            _check_metric(metric, design, workloads)
    with contextlib.ExitStack() as stack:
        folder, record, arrays = None if out is None else Folder(out), {}, None
        if folder:
            with Phase("opening the folder", show=show):
                record, arrays = hosts.from_lead(lambda: stack.enter_context(folder.claimed(specification())))
        if folder and arrays is not None:
            print(f"{folder.path} holds this sweep's finished results; nothing to train.", file=sys.stderr)
            result = Result(record, arrays, design.agents)
        else:
            origin = {"begun_in_format": record["begun_in_format"]} if is_older(record) else {}
            if origin:
                design = migration.with_shared_noise(design)
                workloads, memory = _plan(design, max_memory)
            pool = ThreadPoolExecutor(hardware.cores(), initializer=_same_config())
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)  # Ctrl-C does not wait for the compiler
            with Phase("reading checkpoints", show=show):
                training = Training(design, workloads, Checkpoints(folder.checkpoints) if folder else None)
            _compile(workloads, pool, show)
            compiled = time.perf_counter()
            _solve(workloads, pool, show)
            solved = time.perf_counter()
            training.run(pool, memory, checkpoint_every, show, callback)
            seconds = compiled - began, solved - compiled, time.perf_counter() - solved
            record = records.particulars(design, [workload.group for workload in workloads], *seconds)
            record = {
                "specification": records.outline(design),
                **record,
                **origin,
                "metric": None if origin else metric,
            }
            arrays = training.outputs.arrays | records.moves_of_grids(design)
            arrays = migration.without_additions(arrays, design) if origin else arrays
            result = Result(record, arrays, design.agents, specification)
        if folder:
            with Phase("saving", show=show):
                hosts.from_lead(lambda: result.write(folder))
        result.chosen_metric = metric
        return result


def _plan(design: Design, max_memory: int | str | None) -> tuple[list[Workload], int]:
    """The workloads, fitted to memory, and that memory. Whatever cannot work is refused here."""
    workloads = [Workload(group, design.options) for group in make_groups(design)]
    kept = sum(workload.group.num_runs * (workload.kept_bytes + _TABLE_BYTES) for workload in workloads)
    if kept > (free := hardware.host_memory()):
        raise UsageError(
            f"the results of {design.num_runs:,} runs need {hardware.format_bytes(kept)}, and this machine has "
            f"{hardware.format_bytes(free)} free; use fewer runs or --points, or --no-keep-agents"
        )
    memory = hardware.device_memory(kept) if max_memory is None else hardware.parse_bytes(max_memory)
    for workload in workloads:
        workload.fit(len(hosts.share_of(workload.group.num_runs)), memory)
        if design.options.episodes is not None:
            check_episodes_end(design, workload.group)
    return workloads, memory


def _check_metric(metric: str, design: Design, workloads: list[Workload]) -> None:
    names = [name.split(".", 1) for workload in workloads for name in workload.output_names]
    columns, curves = ({"score", *(name for kind, name in names if kind == wanted)} for wanted in ("column", "curve"))
    columns |= {"seed", *(name for name, values in design.labels.items() if not any(map(_is_text, values)))}
    if Metric.parse(metric, columns, curves).name in OF_EPISODES and all(can_never_end(w.group) for w in workloads):
        raise UsageError(f"no episode can end here, so there is no {metric}; set env.time_limit, or choose another")


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _compile(workloads: list[Workload], pool: ThreadPoolExecutor, show: bool) -> None:
    while workloads:
        futures = [future for workload in workloads for future in workload.compile(pool)]
        with Phase("compiling", len(futures), show) as phase:
            for future in futures:
                future.result()
                phase.advance()
        workloads = [workload for workload in workloads if workload.refit()]


def _solve(workloads: list[Workload], pool: ThreadPoolExecutor, show: bool) -> None:
    answers = Answers(pool)
    with Phase("solving", sum(len(workload.group.configs) for workload in workloads if workload.exact), show) as phase:
        for workload in workloads:
            workload.solve(answers, phase.advance)


def _same_config() -> Callable[[], Any]:
    """JAX's `with` settings hold in one thread only, so each worker takes on the caller's precision."""
    x64 = jax.enable_x64.value
    return lambda: jax.enable_x64(x64).__enter__()
