"""`rljax.sweep`: from a user's description to a result."""

import contextlib
import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rljax.base.progress import Phase
from rljax.engine.execute.fitting import check_metric, make_plan
from rljax.engine.execute.monitor import Report
from rljax.engine.execute.phases import Conduct, trained
from rljax.engine.hosts.agreement import check_same_sweep
from rljax.engine.hosts.meeting import Hosts, together
from rljax.engine.plan import description
from rljax.engine.plan.design import Design, Options, make_design
from rljax.engine.plan.growth import stored_configs
from rljax.engine.result import Result
from rljax.engine.storage import migration
from rljax.engine.storage.earlier import Earlier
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
    online_regret: bool = False,
    eval_episodes: int | None = None,
    eval_curve: bool = False,
    keep_agents: bool = True,
    keep_state: bool = False,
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
        online_regret: whether to track all that a run has earned less than the best policy would have.
        eval_episodes: episodes behind `greedy_return`; by default 16, or none in a finite MDP.
        eval_curve: whether `greedy_return` is tracked over training too. It changes nothing that is learned.
        keep_agents: whether the result holds the trained agents.
        keep_state: whether it holds all that more steps need, such as replay buffers.
        metric: what ranks the result by default, as in `Result.summary`; it is checked before training.
        out: a folder for checkpoints, every `checkpoint_every` seconds, and then results. The same call resumes,
            and one with more seeds, values, agents, worlds or (with `keep_state`) steps trains only what is missing.
        max_memory: what runs in progress may take, such as "2GiB"; by default, what the devices have free.
        callback: gets a `Report` a few times a second.
    """
    given = locals()
    options = Options(**{option.name: given[option.name] for option in dataclasses.fields(Options)})
    conduct = Conduct(checked("checkpoint_every", checkpoint_every, positive), max_memory, progress, callback)
    return swept(lambda: make_design(env, agent, vary, configs, seeds, options), metric, out, conduct)


def swept(
    designed: Callable[[], Design],
    metric: str | None,
    out: str | os.PathLike[str] | None,
    conduct: Conduct,
    earlier: Earlier | None = None,
    is_leg: bool = False,
) -> Result:
    """`sweep`. A leg of a race stores only its arrays, and may carry on from an `earlier` one."""
    with together() as hosts, contextlib.ExitStack() as stack:
        show, folder = conduct.shows, None if out is None else Folder(out)
        with Phase("planning", show=show):
            design = designed()
            specification = functools.cache(functools.partial(description.specification, design))
            if hosts.several:
                check_same_sweep(hosts, specification(), saves=folder is not None)
            plan = make_plan(design, conduct.max_memory, hosts, saves=folder is not None)
            if metric is not None:
                check_metric(metric, plan)
        with Phase("opening the folder", show=show):
            stored, arrays, configs = _opened(folder, design, specification, hosts, stack)
        if folder and arrays is not None and configs is None:
            if not is_leg:
                print(f"{folder.path} holds this sweep's finished results; nothing to train.", file=sys.stderr)
            result = Result(stored, arrays, design.agents)
        else:
            if configs is not None:
                earlier = Earlier(stored["earlier"], arrays, np.asarray(configs))
            if older := is_older(stored):
                plan = make_plan(migration.with_shared_noise(design), conduct.max_memory, hosts, saves=True)
            record, arrays = trained(plan, hosts, folder, earlier, conduct)
            if older:
                record |= {"begun_in_format": stored["begun_in_format"]}
                arrays = migration.without_additions(arrays, design)
            result = Result(record | {"metric": None if older else metric}, arrays, design.agents, specification)
        if folder:
            with Phase("saving", show=show):
                hosts.from_lead(lambda: result.write(folder, only_arrays=is_leg))
        result.chosen_metric = metric
        return result


def _opened(
    folder: Folder | None,
    design: Design,
    specification: Callable[[], dict[str, Any]],
    hosts: Hosts,
    stack: contextlib.ExitStack,
) -> list[Any]:
    """The folder's record; its arrays, if any; and if it grows, `stored_configs`. It is locked until `stack` closes."""
    if folder is None:
        return [{}, None, None]

    def growth(record: dict[str, Any]) -> np.ndarray:
        return stored_configs(record, design, specification())

    def claim() -> list[Any]:
        record, arrays = stack.enter_context(folder.claimed(specification(), growth))
        if "earlier" not in record:
            return [record, arrays, None]
        arrays = folder.read()[1]
        held = f"{len(arrays['column.steps']):,} of these {design.num_runs:,} runs"
        steps = record["earlier"]["specification"]["steps"]
        so_far = f" up to step {steps:,}" if steps != design.options.steps else ""
        print(f"{folder.path} holds {held}{so_far}; training only what is missing.", file=sys.stderr)
        return [record, arrays, growth(record["earlier"])]

    return hosts.from_lead(claim)
