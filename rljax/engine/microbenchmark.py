"""`rljax.throughput`: how fast an agent learns on this device, compiled and batched as a sweep would have it."""

import dataclasses
import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax

from rljax.base import timing
from rljax.base.errors import UsageError
from rljax.base.machine import cores
from rljax.base.progress import Phase
from rljax.base.sizes import format_bytes
from rljax.base.trees import Arrays, from_named_arrays, named_arrays, section
from rljax.compiler import device
from rljax.compiler.cpu import wait_for_compiler
from rljax.compiler.xla.loops import repeat
from rljax.engine.execute.phases import compile_all, workers
from rljax.engine.execute.stages import Inputs, Stages
from rljax.engine.execute.workloads import Workload
from rljax.engine.plan.design import Design, Options, agent_labels_of, listed_agents, make_design
from rljax.engine.plan.groups import make_groups
from rljax.protocol import Agent, Env
from rljax.run import loop
from rljax.run.budget import MAX_STEPS, Budget
from rljax.settings import checked, count, number

_TAPE = 64  # ticks
_FEWEST_WARM_UP_STEPS, _MOST_WARM_UP_STEPS, _MOST_RUNS = 8000, 2**20, 2**24


def throughput(
    agent: Agent | str | Iterable[Agent | str],
    env: Env | str | None = None,
    batches: Iterable[int] | int | None = None,
    *,
    repeats: int = 5,
    seconds: float = 0.1,
    warm_up: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Transitions a second, by the number of runs at once: for `update` alone, and for the whole step of a sweep.

    Args:
        env: by default cliff-walking for a tabular agent, and cartpole for any other.
        repeats, seconds: how often each is timed, and about how long each time.
        warm_up: the steps that each run takes before timing. By default they double until it has begun to learn.
    """
    repeats, seconds = checked("repeats", repeats, count(1, 1000)), checked("seconds", seconds, number(0.001, 60))
    warm_up = None if warm_up is None else checked("warm_up", warm_up, count(0, MAX_STEPS // 2))
    sizes = (
        None
        if batches is None
        else [
            checked("a batch", size, count(1, _MOST_RUNS))
            for size in np.ravel(list(batches) if isinstance(batches, Iterable) else batches)
        ]
    )
    rows, options = [], Options(MAX_STEPS, None, 10, False, False, 0, False)
    learners = listed_agents(agent)
    designs = [make_design(env or _usual_world(each), each, None, None, 1, options) for each in learners]
    with workers() as pool:
        for name, design in zip(agent_labels_of(learners), designs, strict=True):
            for size in sizes or _usual_sizes(design.agents[0]):
                with Phase(f"timing {size:,} runs", show=progress):
                    batch = dataclasses.replace(design, seeds=np.arange(size, dtype=np.int32))
                    labels = {"agent": name, "env": design.labels["env"][0], "batch": size}
                    rows += [labels | row for row in _timed(batch, pool, repeats, seconds, warm_up)]
    return pd.DataFrame(rows).assign(device=_device_name())


def _usual_world(agent: Agent) -> str:
    return "cliff-walking" if agent.tabular else "cartpole"


def _usual_sizes(agent: Agent) -> tuple[int, ...]:
    if device.on_cpu():
        return (1, 4, 16) if agent.has_network else (1, 64, 4096)
    return (1, 32, 1024) if agent.has_network else (64, 4096, 262_144)


def _device_name() -> str:
    devices = jax.local_devices()
    return f"{cores()} CPU cores" if device.on_cpu() else f"{len(devices)} x {devices[0].device_kind}"


def _timed(
    design: Design, pool: ThreadPoolExecutor, repeats: int, seconds: float, warm_up: int | None
) -> Iterator[dict[str, Any]]:
    parts = {"update": _Batch(design, _Replaying, pool), "step": _Batch(design, Stages, pool)}
    warm_up = parts["step"].warmed(warm_up)
    parts["update"].carry_on_from(parts["step"])
    rates = timing.rates({name: part.side(seconds, repeats) for name, part in parts.items()})
    for name, part in parts.items():
        spread = {"per_second": rates[name].median, "low": rates[name].low, "high": rates[name].high}
        yield {
            "part": name,
            **spread,
            "compile_seconds": part.compile_seconds,
            "warm_up": warm_up,
            "path": part.workload.path,
        }


@dataclasses.dataclass(frozen=True)
class _Replaying(Stages):
    """Its runs only update, from a tape of transitions that was made at the start."""

    def start(self, inputs: Inputs, budget: Budget) -> Arrays:
        run = self._new_run(inputs, budget)
        return named_arrays(run) | named_arrays({"tape": _tape(inputs, run)})

    def advance(self, inputs: Inputs, budget: Budget, state: Arrays, tick: jax.Array, segments: jax.Array) -> Any:
        run, end = self._run(inputs, budget, state), tick + segments * loop.SEGMENT
        tape = from_named_arrays(jax.eval_shape(_tape, inputs, run), section(state, "tape."))

        def update(tick: jax.Array, learner: Any) -> Any:
            t = jax.tree.map(lambda column: column[tick & (_TAPE - 1)], tape)
            agent, counts = learner
            return loop.learned_from(t, inputs.agent, run.stream, agent, counts, tick)[:2]

        agent, counts = repeat(tick, end, update, (run.agent, run.counts))
        return state | named_arrays({"agent": agent, "counts": counts}), end, jnp.bool_(True), jnp.bool_(False)

    def measure(self, inputs: Inputs, budget: Budget, state: Arrays) -> Arrays:
        return {"steps": state["episode.length"]}


def _tape(inputs: Inputs, run: loop.Run) -> Any:
    def step(episode: Any, tick: jax.Array) -> tuple[Any, Any]:
        return loop.experience(inputs.env, inputs.agent, run.stream, run.agent, run.counts, episode, tick)[:2]

    return lax.scan(step, run.episode, jnp.arange(_TAPE, dtype=jnp.int32))[1]


class _Batch:
    """All the runs of a design at once, in blocks on all the workers."""

    def __init__(self, design: Design, stages: type[Stages], pool: ThreadPoolExecutor) -> None:
        began, memory = time.perf_counter(), device.device_memory(0) // 2
        self.workload = workload = Workload(make_groups(design)[0], design.options, design.occasion, stages)
        workload.fit(design.num_runs, memory)
        if (needed := design.num_runs * workload.run_bytes) > memory:
            raise UsageError(
                f"a batch of {design.num_runs:,} needs {format_bytes(2 * needed)}, which is not free; use a smaller one"
            )
        compile_all([workload], pool, lambda: None, False)
        wait_for_compiler()
        self.compile_seconds = time.perf_counter() - began
        self._pool, self._lanes, self._tick = pool, design.agents[0].parallel_envs or 1, 0
        blocks = -(-design.num_runs // math.prod(workload.shape))
        self._rows = np.resize(np.arange(design.num_runs), (blocks, *workload.shape))
        self._inputs = [workload.inputs(rows) for rows in self._rows]
        self._states = [workload.call("start", inputs) for inputs in self._inputs]

    def warmed(self, steps: int | None) -> int:
        """Train for `steps`, or for twice as long as the first run takes to begin learning. Gives the steps taken."""
        self._advance(self._segments_for(_FEWEST_WARM_UP_STEPS // 2 if steps is None else steps))
        while steps is None:
            has_learned = not self.workload.call("measure", self._inputs[0], self._states[0])["column.untrained"].all()
            if not has_learned and self._tick * self._lanes > _MOST_WARM_UP_STEPS:
                raise UsageError(
                    f"the agent learned nothing in {_MOST_WARM_UP_STEPS:,} steps; give its warm_up (--warm-up)"
                )
            self._advance(self._tick // loop.SEGMENT)
            steps = self._tick if has_learned else None
        return self._tick * self._lanes

    def carry_on_from(self, other: "_Batch") -> None:
        """The two may be cut into other blocks."""
        runs = self.workload.group.num_runs
        for name in other._states[0]:
            whole = np.concatenate(
                [np.asarray(state[name]).reshape(-1, *state[name].shape[2:]) for state in other._states]
            )
            for state, rows in zip(self._states, self._rows, strict=True):
                state[name] = jax.device_put(whole[:runs][rows], getattr(state[name], "sharding", None))
        self._tick = other._tick

    def side(self, seconds: float, repeats: int) -> timing.Side:
        segments = 1
        # The better of two tries: one slow call would pass for enough work, and the rate would be that of calling.
        while (took := min(timing.seconds(lambda: self._advance(segments)) for _ in range(2))) < seconds / 2:  # noqa: B023
            segments = math.ceil(segments * min(30, seconds / took))
        work = self.workload.group.num_runs * segments * loop.SEGMENT * self._lanes
        return timing.Side(lambda: self._advance(segments), work, repeats)

    def _segments_for(self, steps: int) -> int:
        return -(-steps // (loop.SEGMENT * self._lanes))

    def _advance(self, segments: int) -> None:
        ticks, self.workload.segments = segments * loop.SEGMENT, segments
        if self._tick + ticks > (window := MAX_STEPS // self._lanes // 10):  # past which a segment would be cut short
            self._tick = max(0, min(window // 2, window - ticks))
        first = np.full(self.workload.shape.tiles, self._tick, np.int32)

        def advanced(inputs: Any, state: Arrays) -> Arrays:
            state, _, more = jax.block_until_ready(self.workload.call("advance", inputs, state, first))
            if not np.all(more):
                raise UsageError(
                    "a state or an action was out of range; a short sweep of this agent and world says which"
                )
            return state

        self._states, self._tick = list(self._pool.map(advanced, self._inputs, self._states)), self._tick + ticks
