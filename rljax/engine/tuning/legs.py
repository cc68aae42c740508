"""Each leg of a race as a sweep of its own, which packs the runs that are left and keeps its own checkpoints."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from rljax.engine.execute.fitting import check_metric, make_plan
from rljax.engine.execute.phases import Conduct
from rljax.engine.hosts.meeting import Hosts
from rljax.engine.plan.design import Design
from rljax.engine.result import Result
from rljax.engine.storage.earlier import Earlier
from rljax.engine.sweeps import swept
from rljax.engine.tuning.race import Leg, Readings
from rljax.results import summary
from rljax.results.metrics import Metric


class Legs:
    """A configuration is here one of `design.agents`, in all of `design.envs`. Making one checks them all."""

    def __init__(self, design: Design, metric: str | None, folder: Path | None, conduct: Conduct) -> None:
        self._design, self._asked, self._folder, self._conduct = design, metric, folder, conduct
        self._count = 0
        self._early: Result | None = None
        self._yardstick: Result | None = None  # the first to run to the end, which settles what the score means
        self.steps = np.zeros((len(design.agents), len(design.envs), len(design.seeds)), np.int64)
        self.diverged = np.zeros(self.steps.shape, bool)
        plan = make_plan(dataclasses.replace(design, seeds=design.seeds[:1]), conduct.max_memory, Hosts({}), False)
        if metric is not None:
            check_metric(metric, plan)
        name = (metric or "value_error" * (design.agents[0].estimates == "v")).rpartition(":")[2]
        Metric.parse(name, [name], ()).check_one_discount(agent.discount for agent in design.agents)

    @functools.cached_property
    def metric(self) -> Metric:
        assert self._yardstick is not None
        return self._yardstick.parsed(self._asked or self._yardstick.metric)

    def run(self, leg: Leg) -> Callable[[], Readings]:
        design, self._count = only(self._design, leg.configs, self._design.seeds[leg.seeds]), self._count + 1
        if leg.is_early:
            options = dataclasses.replace(design.options, steps=(design.options.steps or 0) // 4, keep_state=True)
            design = dataclasses.replace(design, options=options)
        if self._conduct.shows:
            how_far = "a quarter of the way" if leg.is_early else "to the end"
            print(
                f"Leg {self._count}: {len(leg.configs):,} configurations, {design.num_runs:,} runs {how_far}.",
                file=sys.stderr,
            )
        out = self._folder and self._folder / f"leg-{self._count}"
        result = swept(lambda: design, self._asked, out, self._conduct, self._earlier(leg), is_leg=True)
        self._early = result if leg.is_early else self._early if leg.carries_on else None
        self._yardstick = self._yardstick or (None if leg.is_early else result)
        runs = self._runs(result)
        self.steps[leg.configs, :, leg.seeds] = result.columns["steps"][runs]
        self.diverged[leg.configs, :, leg.seeds] = result.columns["diverged"][runs]
        return functools.partial(self._read, result)

    def _earlier(self, leg: Leg) -> Earlier | None:
        if not leg.carries_on:
            return None
        assert self._early is not None
        configs = np.arange(len(self._design.envs))[:, None] * len(self._design.agents) + leg.configs
        return Earlier(self._early.outline, self._early.stored_arrays, configs.ravel())

    def _runs(self, result: Result) -> np.ndarray:
        return result.samples().runs.reshape(len(self._design.envs), -1, len(result.seeds)).swapaxes(0, 1)

    def _read(self, result: Result) -> Readings:
        assert self._yardstick is not None
        kinds = self._yardstick.score_kinds.reshape(len(self._design.envs), -1)[:, 0]
        result.score_kinds = kinds.repeat(len(result.configs) // len(kinds))
        metrics = self.metric, summary.speed_metric(result, self.metric)
        gains = (metric.sign * summary.scores(result, metric, self._runs(result)) for metric in metrics)
        return Readings(*(np.where(np.isnan(each), -np.inf, each) for each in gains))


def only(design: Design, agents: np.ndarray, seeds: np.ndarray) -> Design:
    """Some of a design's agents, each in all its worlds."""
    pairs = np.array([(env, agent) for env in range(len(design.envs)) for agent in range(len(agents))])
    numbers = np.zeros((len(design.envs), len(design.agents)), int)
    numbers[tuple(design.pairs.T)] = np.arange(len(design.pairs))
    labels = {name: [values[n] for n in numbers[:, agents].flat] for name, values in design.labels.items()}
    return dataclasses.replace(
        design, agents=[design.agents[n] for n in agents], pairs=pairs, labels=labels, seeds=seeds
    )
