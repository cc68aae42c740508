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

from rljax.engine import hardware, hosts, records
from rljax.engine.answers import Answers
from rljax.engine.checkpoints import Checkpoints
from rljax.engine.design import Design, Options, make_design
from rljax.engine.ending import check_episodes_end
from rljax.engine.groups import make_groups
from rljax.engine.progress import Report
from rljax.engine.training import Training
from rljax.engine.workloads import Workload
from rljax.errors import UsageError
from rljax.protocol import Agent, Env
from rljax.results.folder import Folder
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
    design = make_design(env, agent, vary, configs, seeds, options)
    specification = functools.cache(lambda: records.specification(design))
    began = time.perf_counter()
    workloads, memory = _plan(design, max_memory)
    with contextlib.ExitStack() as stack:
        folder = None if out is None else Folder(out)
        if folder and (stored := hosts.from_lead(lambda: stack.enter_context(folder.claimed(specification())))):
            print(f"{folder.path} holds this sweep's finished results; nothing to train.", file=sys.stderr)
            result = Result(stored[0], stored[1], design.agents)
        else:
            pool = stack.enter_context(ThreadPoolExecutor(hardware.cores(), initializer=_same_config()))
            training = Training(design, workloads, Checkpoints(folder.checkpoints) if folder else None)
            _compile(workloads, pool)
            compiled, answers = time.perf_counter(), Answers(pool)
            for workload in workloads:
                workload.solve(answers)
            solved = time.perf_counter()
            training.run(pool, memory, checkpoint_every, progress and hosts.is_lead(), callback)
            seconds = compiled - began, solved - compiled, time.perf_counter() - solved
            record = records.particulars([workload.group for workload in workloads], *seconds)
            record = {"specification": records.outline(design), **record}
            result = Result(record, training.outputs.arrays, design.agents, specification)
        if folder:
            hosts.from_lead(lambda: result.write(folder))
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


def _compile(workloads: list[Workload], pool: ThreadPoolExecutor) -> None:
    while workloads:
        for future in [future for workload in workloads for future in workload.compile(pool)]:
            future.result()
        workloads = [workload for workload in workloads if workload.refit()]


def _same_config() -> Callable[[], Any]:
    """JAX's `with` settings hold in one thread only, so each worker takes on the caller's precision."""
    x64 = jax.enable_x64.value
    return lambda: jax.enable_x64(x64).__enter__()
