"""`rljax.tune`."""

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from rljax import search
from rljax.base.errors import UsageError
from rljax.base.machine import cores
from rljax.compiler import device
from rljax.compiler.kernels import WIDEST
from rljax.engine.execute.phases import Conduct
from rljax.engine.plan import description
from rljax.engine.plan.design import ENV_PREFIX, Design, Options, make_design
from rljax.engine.sweeps import swept
from rljax.engine.tuning.legs import Legs, only
from rljax.engine.tuning.outcome import CONFIRMATION, Tuning
from rljax.engine.tuning.race import Race
from rljax.protocol import Agent, Env
from rljax.results.folder import Folder
from rljax.settings import MAX_COUNT, checked, positive

_FEWEST_FRESH_SEEDS = 16
_MOST_RUNS = 2**27


def tune(
    env: Env | str | Iterable[Env | str],
    agent: Agent | str | Iterable[Agent | str],
    space: search.Space,
    *,
    samples: int = 64,
    steps: int | None = None,
    episodes: int | None = None,
    seeds: int | Sequence[int] = 16,
    vary: Mapping[str, Any] | None = None,
    metric: str | None = None,
    search_seed: int = 0,
    stop_early: bool = True,
    exact: bool = True,
    eval_episodes: int | None = None,
    out: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 60.0,
    max_memory: int | str | None = None,
    progress: bool = True,
) -> Tuning:
    """Find the best settings for under a fifth of a sweep's steps, and measure them on seeds that did not pick them.

    Args:
        space: the agent's settings to search, as in `search.sobol`, which draws `samples` of them by `search_seed`.
        seeds: the most that any configuration gets in the race. The winner then gets as many fresh ones, at least 16.
        vary: as in `sweep`. Values of an environment's setting make more worlds, which all count alike.
        stop_early: whether a run may be stopped after a quarter of its steps. Runs by `episodes` never are.

    The other arguments are those of `sweep`.

    >>> tuning = rljax.tune("windy", "sarsa", {"step_size": rljax.search.log(0.001, 1)}, samples=32, steps=20_000)
    >>> tuning.best["step_size"] > 0.05
    True
    """
    if jax.process_count() > 1:
        raise UsageError("tune runs in one process, on all its devices; start it without the other hosts")
    if not isinstance(space, Mapping):
        raise UsageError('space must be a dict of ranges, such as {"step_size": rljax.search.log(0.01, 1)}')
    if of_worlds := [name for name in space if name.startswith(ENV_PREFIX)]:
        raise UsageError(f"tuning {of_worlds[0]} would only find the easiest world; give its values in vary (--set)")
    options = Options(
        steps, episodes, None, exact, False, eval_episodes, True, online_regret="online_regret" in str(metric)
    )
    design = make_design(env, agent, vary, search.sobol(space, samples, search_seed), seeds, options)
    design = only(design, np.arange(len(design.agents)), design.seeds)
    if design.num_runs > _MOST_RUNS:
        raise UsageError(f"a race among {design.num_runs:,} runs passes the limit of {_MOST_RUNS:,}; use fewer samples")
    points = design.budget(design.envs[0], design.agents[0]).points
    stop_early = bool(stop_early and steps and steps // 4 >= points * max(a.parallel_envs or 1 for a in design.agents))
    one_vector_a_core = WIDEST * cores() if device.on_cpu() else None  # an accelerator takes each leg as one block
    conduct = Conduct(
        checked("checkpoint_every", checkpoint_every, positive), max_memory, progress, None, one_vector_a_core
    )
    folder, record, arrays = None if out is None else Folder(out), dict[str, Any](), None
    legs = Legs(design, metric, folder.checkpoints if folder else None, conduct)
    with contextlib.ExitStack() as stack:
        if folder:
            rules = {"race": {"metric": metric, "stop_early": stop_early}}
            record, arrays = stack.enter_context(folder.claimed(rules | description.specification(design)))
        if arrays is None:
            found, arrays = _raced(design, legs, stop_early)
            record = {"specification": description.outline(design)} | record | found
        elif progress:
            print(f"{out} holds this race, which has finished.", file=sys.stderr)
        winner = only(design, np.array([record["winner"]]), _fresh(design.seeds))
        confirmation = swept(lambda: winner, record["metric"], folder.path / CONFIRMATION if folder else None, conduct)
        tuning = Tuning(record, arrays, confirmation, winner.agents[0])
        if folder:
            tuning.write(folder)
    return tuning


def _raced(design: Design, legs: Legs, stop_early: bool) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    kinds = np.unique(design.labels["agent"][: len(design.agents)], return_inverse=True)[1]
    race = Race(kinds, len(design.envs), len(design.seeds), legs.run)
    winner, sign = race.winner(stop_early), legs.metric.sign
    values = {"early": sign * race.early, "final": sign * race.final.gain}
    merits = {"early_merit": race.merit(race.early), "final_merit": race.merit(race.final.gain)}
    return {"winner": winner, "metric": legs.metric.text}, values | merits | {
        "steps": legs.steps,
        "diverged": legs.diverged,
    }


def _fresh(seeds: np.ndarray) -> np.ndarray:
    number = max(len(seeds), _FEWEST_FRESH_SEEDS)
    following = (int(seeds.max()) + 1 + np.arange(len(seeds) + number)) % (MAX_COUNT + 1)
    return following[~np.isin(following, seeds)][:number].astype(np.int32)
