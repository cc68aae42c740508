"""One command that checks and times whatever device is present, within eight minutes.

Each sweep's steps are chosen so that it takes a few seconds on the device at hand; the figures record them.
"""

import importlib
import time
from unittest import mock

import jax
import numpy as np

import rljax
from bench import dqn, replay, updates
from bench.baselines.worlds import tables_of
from bench.report import installed
from bench.tabular import sweep_side
from rljax import agents, envs, planning
from rljax.base.timing import Side
from rljax.compiler import device
from rljax.engine.execute import shapes

TABULAR_UPDATES = {"cpu": 2**28}.get(jax.default_backend(), 2**35)
DQN_UPDATES = {"cpu": 2**17}.get(jax.default_backend(), 2**21)
ON_ACCELERATOR = not device.on_cpu()
ROUND = 2000 if ON_ACCELERATOR else 200  # steps that make whole windows, and there whole bursts


def run(report):
    began = time.perf_counter()
    checks(report)
    tabular(report)
    networks(report)
    every_agent(report)
    replay.run(report, capacities=(1000, 1_000_000), kinds=((4, 64, False), (4, 64, True)), turns=1000)
    updates.with_few_states(report, 4096)
    report.figure("minutes in all", (time.perf_counter() - began) / 60, at_most=8)


def checks(report):
    with jax.default_matmul_precision("bfloat16"):
        lake = envs.make("frozen-lake").mdp()
        values = [solver(lake, 0.99).start_value for solver in (planning.value_iteration, planning.policy_iteration)]
    report.figure(
        "error of the solvers under bfloat16 products", max(abs(float(v) - 0.542026) for v in values), at_most=2e-5
    )
    cliff = rljax.sweep("cliff-walking", agents.QLearning(step_size=0.5, discount=1.0), seeds=1000, episodes=100)
    report.figure(
        "Q-learning's return in the book's figure 6.3", cliff.runs["mean_return"].mean(), at_least=-82.8, at_most=-78.8
    )
    report.figure("tabular runs go through a kernel", cliff.record["paths"] == ["kernel"], at_least=1)
    for env, agent in (("frozen-lake", "sarsa"), ("cartpole", "dqn")):
        first, second, fewer = (rljax.sweep(env, agent, seeds=seeds, steps=4000).runs for seeds in (40, 40, 3))
        report.figure(f"{agent} repeats bit for bit", first.equals(second), at_least=1)
        report.figure(f"{agent} is the same in a smaller sweep", first.head(3).equals(fewer))


def through_xla(side):
    def call():
        with (
            mock.patch.object(agents.QLearning, "has_network", True),
            mock.patch.object(shapes, "block_shape", batched),
        ):
            return side.call()

    def batched(*arguments, block_shape=shapes.block_shape):
        return block_shape(*arguments[:-1], alone=False)

    return side._replace(call=call)


def tabular(report):
    cliff = envs.make("cliff-walking")
    world, best, on_h100 = tables_of([cliff]), 0, "H100" in jax.devices()[0].device_kind
    for runs in (4096, 65_536, 1_048_576):
        steps = int(np.clip(TABULAR_UPDATES // runs // ROUND * ROUND, ROUND, 100_000))
        sides = {"rljax": sweep_side([cliff], "q-learning", runs, steps, 1, keep_agents=False)}
        few = max(ROUND, steps // 10 // ROUND * ROUND)
        sides["XLA"] = through_xla(sweep_side([cliff], "q-learning", runs, few, 1, keep_agents=False))
        if installed("rlax"):
            from bench.baselines import plain_jax

            fewer = steps if ON_ACCELERATOR else max(100, steps // 1000 * 100)
            sides["plain jax"] = Side(plain_jax.program(world, runs, fewer), runs * fewer, 1)
        if _has_numba_cuda():
            from bench.baselines import cuda_kernel

            sides["cuda kernel"] = Side(cuda_kernel.program(world, runs, steps), runs * steps, 1)
        title = f"cliff, {runs} runs of {steps} steps"
        rates = report.race(title, sides)
        report.figure(f"{title}: microseconds per step", 1e6 * runs / rates["rljax"])
        best = max(best, rates["rljax"])
        for name, target in (
            ("XLA", 10 if on_h100 and runs == 4096 else None),
            ("plain jax", 2),
            ("cuda kernel", None),
        ):
            if name in rates:
                report.figure(f"{title}: rljax / {name}", rates["rljax"] / rates[name], at_least=target)
    report.figure("updates a second at the best size", best, at_least=3e10 if on_h100 else None)


def every_agent(report, runs=4096):
    names = [name for name, agent in agents.BUILT_IN.items() if agent.tabular]
    sides = {name: sweep_side([envs.make("four-rooms")], name, runs, 5 * ROUND, 1) for name in names}
    report.race(f"four-rooms, {runs} runs", sides)


def _has_numba_cuda():
    return (
        jax.default_backend() == "gpu" and installed("numba") and importlib.import_module("numba.cuda").is_available()
    )


def networks(report):
    for runs in (32, 256, 2048):
        steps = 8 * int(np.clip(DQN_UPDATES // runs, 100, 4000))
        sides = dqn.sides_for(runs, steps, repeats=1)
        sides.pop("recipe split by hand", None)
        title = f"dqn, {runs} runs of {steps} steps"
        rates = report.race(title, sides)
        report.figure(f"{title}: microseconds per step of all runs", 1e6 * runs / rates["rljax"])
        if "recipe" in rates:
            report.figure(
                f"{title}: rljax / recipe", rates["rljax"] / rates["recipe"], at_least=2 if ON_ACCELERATOR else None
            )
